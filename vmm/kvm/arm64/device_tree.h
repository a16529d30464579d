/* The description of the machine that Linux boots from. */
#pragma once

#include "vmm/kvm/machine.h"

struct boot_choices {
	const char *cmdline;
	struct ram_region initrd; /* of size 0 if there is none */
};

/* Returns its length, or -ENOSPC. */
MUST_CHECK int device_tree_write(void *to, int capacity, const struct ram *ram,
				 const struct boot_source *source,
				 const struct boot_choices *choices);
