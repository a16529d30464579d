/* Reading an ELF or bzImage kernel, which is untrusted, into guest RAM. */
#pragma once

#include <asm/bootparam.h>

#include "vmm/hw/ram.h"

struct loaded_kernel {
	struct gpa entry; /* for long mode */
	uint64_t end;     /* the first address that it leaves free */
	struct setup_header header;
};

MUST_CHECK int kernel_load(struct ram *ram, int fd, struct loaded_kernel *kernel, struct err *err);
/* Reads part of a file into RAM. -EFAULT if it does not fit, -ENODATA if the file ends early. */
MUST_CHECK int load_file_range(struct ram *ram, struct gpa address, int fd, uint64_t offset,
			       uint64_t len);
