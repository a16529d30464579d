/* Reading a kernel and its initramfs, which are untrusted, into guest RAM. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/kvm/machine.h"

/* These return -EFAULT if the bytes do not fit, and -ENODATA if the file ends early. */
MUST_CHECK int load_file_range(struct ram *ram, struct gpa address, int fd, uint64_t offset,
			       uint64_t len);
/* Unpacks the gzip member at `offset`, as far as it fits. *len is the room, and then its use. */
MUST_CHECK int gunzip_file(int fd, uint64_t offset, void *to, uint64_t *len);
/* Puts their failures into words. */
MUST_CHECK int explain_load(int rc, struct err *err);

/* Fails if the kernel is, by its first bytes, for another architecture than `own`. */
MUST_CHECK int check_kernel_architecture(int fd, const char *own, struct err *err);
MUST_CHECK int refuse_architecture(const char *other, const char *own, struct err *err);

/* The machine's options and the source's, in at most `limit` bytes. */
MUST_CHECK int join_cmdline(const struct boot_source *source, size_t limit, struct buf *cmdline,
			    struct err *err);
/* Joins the source's initramfs files at the top of the room from `bottom` to `top`. */
MUST_CHECK int load_initrds(struct ram *ram, const struct boot_source *source, uint64_t bottom,
			    uint64_t top, struct ram_region *loaded, struct err *err);

static inline bool is_gzip(const uint8_t *start)
{
	return start[0] == 0x1f && start[1] == 0x8b;
}

/* An arm64 kernel, as Documentation/arch/arm64/booting.rst has it. */
static inline bool is_arm64_image(const uint8_t start[60])
{
	return !memcmp(start + 56, "ARM\x64", 4);
}

/* A compressed kernel behind an EFI program that would unpack it. */
static inline bool is_efi_zboot(const uint8_t start[8])
{
	return !memcmp(start, "MZ", 2) && !memcmp(start + 4, "zimg", 4);
}
