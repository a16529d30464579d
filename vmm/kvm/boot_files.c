#include "vmm/kvm/boot_files.h"

#include <elf.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "vmm/base/fd.h"

#define HEAD_BYTES 1024
#define BZIMAGE_MAGIC_OFFSET 0x202
#define PE_POINTER_OFFSET 0x3c
#define PE_MACHINE_ARM64 0xaa64
#define GZIP_ONLY (16 + MAX_WBITS)

int load_file_range(struct ram *ram, struct gpa address, int fd, uint64_t offset, uint64_t len)
{
	void *host = ram_at(ram, address, len);

	if (!host)
		return -EFAULT;
	ram_mark_dirty(ram, host, len);
	/* Only a hint: it saves the read a fault for each page. */
	madvise((char *)host - address.value % PAGE_BYTES, len, MADV_POPULATE_WRITE);
	return offset > INT64_MAX - len ? -ENODATA : fd_pread_all(fd, host, len, offset);
}

int gunzip_file(int fd, uint64_t offset, void *to, uint64_t *len)
{
	uint8_t packed[16 * KIB];
	z_stream stream = {.next_out = to, .avail_out = (uInt)min_u64(*len, UINT32_MAX)};
	int status = inflateInit2(&stream, GZIP_ONLY), rc = 0;

	while (!rc && status == Z_OK) {
		if (!stream.avail_in) {
			ssize_t got = pread(fd, packed, sizeof(packed), (off_t)offset);

			rc = got < 0 ? -errno : got ? 0 : -ENODATA;
			stream.next_in = packed;
			stream.avail_in = rc ? 0 : (uInt)got;
			offset += stream.avail_in;
		}
		status = inflate(&stream, Z_NO_FLUSH);
	}
	*len = stream.total_out;
	inflateEnd(&stream);
	if (rc || status == Z_STREAM_END)
		return rc;
	return status == Z_BUF_ERROR ? -EFAULT : status == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
}

int explain_load(int rc, struct err *err)
{
	if (rc == -ENODATA)
		return err_set(err, EINVAL, "the file is truncated (fetch or build it again)");
	if (rc == -EBADMSG)
		return err_set(err, EINVAL, "its gzip data is damaged (fetch or build it again)");
	if (rc == -EFAULT)
		return err_set(err, EINVAL, "it does not fit in the guest's memory (raise --mem)");
	return rc ? err_sys(err, rc, "cannot read it") : 0;
}

static const char *elf_machine_name(uint16_t machine)
{
	switch (machine) {
	case EM_X86_64:
		return "x86-64";
	case EM_AARCH64:
		return "arm64";
	case EM_ARM:
		return "32-bit Arm";
	case EM_386:
		return "32-bit x86";
	case EM_RISCV:
		return "RISC-V";
	default:
		return "another architecture";
	}
}

static const char *architecture_of(const uint8_t head[HEAD_BYTES])
{
	uint32_t pe = load_le32(head + PE_POINTER_OFFSET);

	if (!memcmp(head, ELFMAG, SELFMAG))
		return elf_machine_name(load_le16(head + offsetof(Elf64_Ehdr, e_machine)));
	if (is_arm64_image(head))
		return "arm64";
	if (is_efi_zboot(head))
		return pe < HEAD_BYTES - 6 && load_le16(head + pe + 4) == PE_MACHINE_ARM64
			       ? "arm64"
			       : "another architecture";
	return memcmp(head + BZIMAGE_MAGIC_OFFSET, "HdrS", 4) ? NULL : "x86-64";
}

int refuse_architecture(const char *other, const char *own, struct err *err)
{
	return err_set(err, EINVAL, "it is for %s, and this host is %s (use an %s kernel)", other,
		       own, own);
}

int check_kernel_architecture(int fd, const char *own, struct err *err)
{
	uint8_t head[HEAD_BYTES] = {0};
	uint64_t len = sizeof(head);

	if (pread(fd, head, sizeof(head), 0) < 0)
		return explain_load(-errno, err);
	if (is_gzip(head))
		ignore_failure(gunzip_file(fd, 0, head, &len)); /* its start is enough */

	const char *name = architecture_of(head);

	return name && strcmp(name, own) != 0 ? refuse_architecture(name, own, err) : 0;
}

int join_cmdline(const struct boot_source *source, size_t limit, struct buf *cmdline,
		 struct err *err)
{
	buf_printf(cmdline, "%s %s", machine_cmdline, source->cmdline);
	if (cmdline->failed || cmdline->len > limit)
		return err_set(err, E2BIG,
			       "the kernel's command line has %zu bytes, and it takes %zu (shorten "
			       "--cmdline)",
			       cmdline->len, limit);
	return 0;
}

int load_initrds(struct ram *ram, const struct boot_source *source, uint64_t bottom, uint64_t top,
		 struct ram_region *loaded, struct err *err)
{
	uint64_t sizes[BOOT_MAX_INITRDS] = {0};
	uint64_t total = 0;

	*loaded = (struct ram_region){0};
	for (size_t i = 0; i < BOOT_MAX_INITRDS; i++) {
		struct stat status = {0};

		if (source->initrd_fd[i] >= 0 && fstat(source->initrd_fd[i], &status))
			return err_sys(err, errno, "cannot read the initramfs");
		sizes[i] = (uint64_t)status.st_size;
		total += round_up(sizes[i], 4);
	}
	if (!total)
		return 0;
	if (!range_fits(round_up(bottom, PAGE_BYTES), total, top))
		return err_set(err, EINVAL,
			       "the kernel and its initramfs do not fit in the guest's memory "
			       "(raise --mem)");

	uint64_t address = (top - total) / PAGE_BYTES * PAGE_BYTES;

	*loaded = (struct ram_region){{address}, total};
	for (size_t i = 0; i < BOOT_MAX_INITRDS; address += round_up(sizes[i++], 4)) {
		int rc = sizes[i] ? load_file_range(ram, (struct gpa){address},
						    source->initrd_fd[i], 0, sizes[i])
				  : 0;

		if (rc)
			return err_sys(err, rc, "cannot read the initramfs");
	}
	return 0;
}
