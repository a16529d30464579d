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
