/* See Documentation/arch/x86/boot.rst in the Linux source. */
#include "vmm/kvm/x86_64/kernel.h"

#include <elf.h>
#include <sys/stat.h>

#include "vmm/base/fd.h"
#include "vmm/kvm/boot_files.h"
#include "vmm/kvm/x86_64/layout.h"

#define SETUP_HEADER_OFFSET 0x1f1
#define SETUP_MAGIC 0x53726448 /* "HdrS" */
#define BOOT_FLAG 0xaa55
#define PROTOCOL_WITH_LONG_MODE 0x020c
#define LONG_MODE_ENTRY_OFFSET 0x200
#define SECTOR_BYTES 512ULL
#define MAX_SEGMENTS 64
#define OWN_ARCHITECTURE "x86-64"

/* Loads `file_bytes` at `address`, and keeps `memory_bytes` there for the kernel. */
static int load_part(struct ram *ram, int fd, uint64_t offset, uint64_t file_bytes,
		     uint64_t address, uint64_t memory_bytes, struct loaded_kernel *kernel,
		     struct err *err)
{
	memory_bytes = max_u64(memory_bytes, file_bytes);
	if (address < HIGH_RAM_START || address >= HOLE_START)
		return err_set(err, EINVAL, "it is not a kernel: it asks for address %#llx",
			       (unsigned long long)address);
	if (!ram_at(ram, (struct gpa){address}, memory_bytes))
		return explain_load(-EFAULT, err);
	kernel->end = max_u64(kernel->end, address + memory_bytes);
	return explain_load(load_file_range(ram, (struct gpa){address}, fd, offset, file_bytes),
			    err);
}

static int load_elf(struct ram *ram, int fd, struct loaded_kernel *kernel, struct err *err)
{
	Elf64_Phdr segments[MAX_SEGMENTS];
	Elf64_Ehdr elf;
	int rc = explain_load(fd_pread_all(fd, &elf, sizeof(elf), 0), err);

	if (rc)
		return rc;
	if (elf.e_ident[EI_CLASS] != ELFCLASS64)
		return refuse_architecture("32-bit x86", OWN_ARCHITECTURE, err);
	if (elf.e_phentsize != sizeof(segments[0]) || elf.e_phnum > MAX_SEGMENTS ||
	    elf.e_phoff > INT32_MAX)
		return err_set(err, EINVAL, "its ELF header is damaged");
	rc = explain_load(
		fd_pread_all(fd, segments, elf.e_phnum * sizeof(segments[0]), elf.e_phoff), err);
	for (const Elf64_Phdr *segment = segments; !rc && segment < segments + elf.e_phnum;
	     segment++)
		if (segment->p_type == PT_LOAD && segment->p_memsz)
			rc = load_part(ram, fd, segment->p_offset, segment->p_filesz,
				       segment->p_paddr, segment->p_memsz, kernel, err);
	if (!rc && (elf.e_entry < HIGH_RAM_START || elf.e_entry >= kernel->end))
		return err_set(err, EINVAL, "it is not a kernel: its entry point is outside it");
	kernel->entry.value = elf.e_entry;
	kernel->header = (struct setup_header){
		.boot_flag = BOOT_FLAG,
		.header = SETUP_MAGIC,
		.version = PROTOCOL_WITH_LONG_MODE,
		.initrd_addr_max = INT32_MAX,
		.cmdline_size = 2047,
	};
	return rc;
}

static int load_bzimage(struct ram *ram, int fd, struct loaded_kernel *kernel, struct err *err)
{
	const struct setup_header *header = &kernel->header;
	uint64_t setup_bytes = ((header->setup_sects ? header->setup_sects : 4) + 1) * SECTOR_BYTES;
	struct stat status;

	if (header->version < PROTOCOL_WITH_LONG_MODE || !(header->xloadflags & XLF_KERNEL_64))
		return refuse_architecture("32-bit x86", OWN_ARCHITECTURE, err);
	if (fstat(fd, &status))
		return explain_load(-errno, err);
	/* syssize counts 16-byte units, rounded up. */
	if ((uint64_t)status.st_size + 15 < setup_bytes + max_u64(header->syssize, 1) * 16)
		return explain_load(-ENODATA, err);
	kernel->entry.value = header->pref_address + LONG_MODE_ENTRY_OFFSET;
	return load_part(ram, fd, setup_bytes, (uint64_t)status.st_size - setup_bytes,
			 header->pref_address, header->init_size, kernel, err);
}

int kernel_load(struct ram *ram, int fd, struct loaded_kernel *kernel, struct err *err)
{
	uint8_t start[SELFMAG];
	int rc = check_kernel_architecture(fd, OWN_ARCHITECTURE, err);

	if (rc)
		return rc;
	*kernel = (struct loaded_kernel){0};
	rc = fd_pread_all(fd, start, sizeof(start), 0);
	if (!rc && !memcmp(start, ELFMAG, SELFMAG))
		return load_elf(ram, fd, kernel, err);
	if (!rc)
		rc = fd_pread_all(fd, &kernel->header, sizeof(kernel->header), SETUP_HEADER_OFFSET);
	if (rc)
		return explain_load(rc, err);
	if (kernel->header.boot_flag != BOOT_FLAG || kernel->header.header != SETUP_MAGIC)
		return err_set(err, EINVAL, "it is neither an x86-64 ELF kernel nor a bzImage");
	return load_bzimage(ram, fd, kernel, err);
}
