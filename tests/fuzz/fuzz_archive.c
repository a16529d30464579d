/* Importing a snapshot. The input is what lies under the compression, and damage to do above it. */
#include <sys/mman.h>
#include <unistd.h>

#include "snapshot/archive.h"
#include "snapshot/gzip_stream.h"
#include "snapshot/layer.h"
#include "tests/fuzz/sample.h"

enum {
	PART_MANIFEST = 1, /* its body */
	PART_PAGES,        /* u8 count, u8 filling */
	PART_BYTES,
	DAMAGE_OVERWRITE, /* u16 offset, bytes */
	DAMAGE_CUT,       /* u16 size */
};

static void add_part(struct field part, struct buf *plain)
{
	SCOPED_BUF manifest = {0};

	if (part.tag == PART_MANIFEST) {
		manifest_from_body(part.value, &manifest);
		append(plain, manifest.len, 4);
		buf_append(plain, manifest.data, manifest.len);
	} else if (part.tag == PART_PAGES && plain->len < MIB) {
		size_t len = take(&part.value, 1) % 16 * PAGE_BYTES;

		memset(buf_reserve(plain, len + 1), (int)take(&part.value, 1), len);
		plain->len += len;
	} else if (part.tag == PART_BYTES) {
		buf_append(plain, part.value.data, part.value.len);
	}
}

static int write_archive(struct slice input)
{
	static struct gzip_stream gzip;
	int file = memfd_create("archive", MFD_CLOEXEC);
	SCOPED_BUF plain = {0};
	struct field part;

	for (struct slice rest = input; field_next(&rest, &part);)
		add_part(part, &plain);
	check(!fd_write_all(file, "vmm-pack\1\0\0\0", 12) && !gzip_open(&gzip, file, true));
	check((!plain.len || !gzip_write(&gzip, plain.data, plain.len)) && !gzip_finish(&gzip));
	gzip_close(&gzip);
	while (field_next(&input, &part)) {
		uint64_t offset = take(&part.value, 2);

		if (part.tag == DAMAGE_OVERWRITE)
			check(!fd_pwrite_all(file, part.value.data, part.value.len, offset));
		else if (part.tag == DAMAGE_CUT)
			check(!ftruncate(file, (off_t)offset));
	}
	lseek(file, 0, SEEK_SET);
	return file;
}

static void check_imported(struct store *store, const char *name)
{
	SCOPED_MANIFEST manifest = {0};
	struct err err;

	check(!store_load(store, store_path("snapshots", name).text, &manifest, &err));
	for (size_t i = 0; i < manifest.content.layer_count; i++)
		check(!layer_verify(store, manifest.content.layer[i], &err));
}

void fuzz_one(struct slice input)
{
	static struct store store;
	SCOPED_FD file = write_archive(input);
	char name[NAME_BYTES] = "";
	struct err err;

	if (!store.path[0])
		check(!store_open_at(&store, scratch_folder(), &err));

	bool imported = !archive_import(&store, &(struct archive){.fd = file}, name, &err);

	if (imported)
		check_imported(&store, name);
	/* A file that is refused leaves nothing behind. */
	check(empty_folder(store.dir, "snapshots") == imported);
	check(empty_folder(store.dir, "manifests") == imported);
	check(!empty_folder(store.dir, "layers") || imported);
}

void fuzz_seeds(void)
{
	for (uint16_t last = PART_BYTES; last <= DAMAGE_CUT; last++) {
		struct buf seed = {0};

		IN_FIELD (&seed, PART_MANIFEST)
			sample_manifest_body(&seed);
		put_bytes(&seed, PART_PAGES, (uint8_t[]){SAMPLE_DATA_PAGES, 'x'}, 2);
		put_bytes(&seed, last, (uint8_t[]){200, 0, 1}, last == PART_BYTES ? 0 : 3);
		seed_add(&seed);
	}
}
