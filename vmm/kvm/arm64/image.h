/* Reading an Image kernel, which is untrusted and may be compressed, into guest RAM. */
#pragma once

#include "vmm/hw/ram.h"

/* It must fit below `top`. *end is the first address that it leaves free. */
MUST_CHECK int arm64_image_load(struct ram *ram, int fd, uint64_t top, struct gpa *entry,
				uint64_t *end, struct err *err);
