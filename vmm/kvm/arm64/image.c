/* See Documentation/arch/arm64/booting.rst in the Linux source. */
#include "vmm/kvm/arm64/image.h"

#include <sys/stat.h>

#include "vmm/base/fd.h"
#include "vmm/kvm/arm64/layout.h"
#include "vmm/kvm/boot_files.h"

#define HEADER_BYTES 128
#define HEADER_TEXT_OFFSET 8
#define HEADER_MEMORY_BYTES 16
#define HEADER_FLAGS 24
#define HEADER_PE_POINTER 60
#define FLAG_BIG_ENDIAN 1
#define ZBOOT_PAYLOAD_OFFSET 8
#define ZBOOT_METHOD 24

struct image {
	int fd;
	bool packed;
	uint64_t offset; /* of its gzip data */
	uint8_t header[HEADER_BYTES];
};

static int read_header(struct image *image, struct err *err)
{
	uint64_t len = sizeof(image->header);
	int rc = fd_pread_all(image->fd, image->header, len, 0);

	if (rc)
		return explain_load(rc, err);
	if (is_efi_zboot(image->header)) {
		if (memcmp(image->header + ZBOOT_METHOD, "gzip", sizeof("gzip")) != 0)
			return err_set(err, EINVAL,
				       "it is an EFI kernel that is not compressed with gzip (use "
				       "the Image inside it)");
		image->offset = load_le32(image->header + ZBOOT_PAYLOAD_OFFSET);
	}
	image->packed = image->offset || is_gzip(image->header);
	if (image->packed)
		rc = gunzip_file(image->fd, image->offset, image->header, &len);
	if (rc && len < sizeof(image->header))
		return explain_load(rc, err);
	if (len < sizeof(image->header) || !is_arm64_image(image->header))
		return err_set(err, EINVAL, "it is neither an arm64 Image nor a gzip file of one");
	if (load_le64(image->header + HEADER_FLAGS) & FLAG_BIG_ENDIAN)
		return refuse_architecture("big-endian arm64", "arm64", err);
	return 0;
}

/* Only a kernel that EFI could start says how long its file is: its last section ends it. */
static uint64_t promised_bytes(const uint8_t *image, uint64_t len)
{
	const uint64_t section_bytes = 40, pe = load_le32(image + HEADER_PE_POINTER);

	if (!pe || !range_fits(pe, 24, len) || memcmp(image + pe, "PE\0", 4) != 0)
		return 0;

	uint64_t sections = load_le16(image + pe + 6);
	uint64_t last = pe + 24 + load_le16(image + pe + 20) + (sections - 1) * section_bytes;

	if (!sections || !range_fits(last, section_bytes, len))
		return UINT64_MAX;
	return (uint64_t)load_le32(image + last + 16) + load_le32(image + last + 20);
}

static int load_contents(struct ram *ram, const struct image *image, struct gpa entry,
			 uint64_t room, uint64_t *len)
{
	uint8_t *host = ram_at(ram, entry, room);
	struct stat status;
	int rc;

	if (image->packed) {
		*len = room;
		rc = gunzip_file(image->fd, image->offset, host, len);
		ram_mark_dirty(ram, host, *len);
	} else if (fstat(image->fd, &status)) {
		return -errno;
	} else {
		*len = (uint64_t)status.st_size;
		rc = *len > room ? -EFAULT : load_file_range(ram, entry, image->fd, 0, *len);
	}
	return !rc && promised_bytes(host, *len) > *len ? -ENODATA : rc;
}

int arm64_image_load(struct ram *ram, int fd, uint64_t top, struct gpa *entry, uint64_t *end,
		     struct err *err)
{
	struct image image = {.fd = fd};
	int rc = check_kernel_architecture(fd, "arm64", err);

	if (rc || (rc = read_header(&image, err)))
		return rc;

	uint64_t offset = load_le64(image.header + HEADER_TEXT_OFFSET);
	uint64_t memory_bytes = load_le64(image.header + HEADER_MEMORY_BYTES), file_bytes = 0;

	if (!memory_bytes || offset % PAGE_BYTES || offset >= 2 * MIB)
		return err_set(err, EINVAL, "its header is damaged, or older than Linux 3.17");
	entry->value = KERNEL_BASE + offset;
	rc = range_fits(entry->value, memory_bytes, top)
		     ? load_contents(ram, &image, *entry, top - entry->value, &file_bytes)
		     : -EFAULT;
	*end = entry->value + max_u64(memory_bytes, file_bytes);
	return explain_load(rc, err);
}
