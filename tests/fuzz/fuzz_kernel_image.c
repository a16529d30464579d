/* An arm64 kernel. The input is its parts, each plain or compressed. */
#include <sys/mman.h>

#include "snapshot/gzip_stream.h"
#include "tests/fuzz/fuzz.h"
#include "vmm/kvm/arm64/image.h"
#include "vmm/kvm/arm64/layout.h"

#define TOP (KERNEL_BASE + MIB)

enum {
	PART_PLAIN = 1,
	PART_COMPRESSED,
};

static void write_part(int file, struct field part)
{
	static struct gzip_stream gzip;

	if (part.tag != PART_COMPRESSED || !part.value.len) {
		check(!fd_write_all(file, part.value.data, part.value.len));
		return;
	}
	check(!gzip_open(&gzip, file, true) && !gzip_write(&gzip, part.value.data, part.value.len));
	check(!gzip_finish(&gzip));
	gzip_close(&gzip);
}

void fuzz_one(struct slice input)
{
	const struct ram_layout layout = {1, {{{RAM_START}, TOP - RAM_START}}};
	SCOPED_FD file = memfd_create("kernel", MFD_CLOEXEC);
	struct ram ram;
	struct gpa entry;
	uint64_t end;
	struct err err;

	for (struct field part; field_next(&input, &part);)
		write_part(file, part);
	check(!ram_init(&ram, &layout, &err));
	if (!arm64_image_load(&ram, file, TOP, &entry, &end, &err))
		check(entry.value >= KERNEL_BASE && entry.value < end && end <= TOP);
	ram_fini(&ram);
}

void fuzz_seeds(void)
{
	uint8_t image[256] = "MZ", zboot[64] = "MZ\0\0zimg\x40";

	store_le64(image + 16, 64 * KIB);
	memcpy(image + 56, "ARM\x64\x40\0\0\0PE\0\0\x64\xaa\x01", 16);
	memcpy(zboot + 24, "gzip\0\0\0\0PE\0\0\x64\xaa", 15);
	zboot[60] = 32;
	for (int form = 0; form < 3; form++) {
		struct buf seed = {0};

		if (form == 2)
			put_bytes(&seed, PART_PLAIN, zboot, sizeof(zboot));
		put_bytes(&seed, form ? PART_COMPRESSED : PART_PLAIN, image, sizeof(image));
		seed_add(&seed);
	}
}
