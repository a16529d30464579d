/* The system calls that each kind of thread may make. */
#pragma once

#include <seccomp.h>

#include "vmm/jail/jail.h"

/* Allowed if (argument & mask) == value. With no mask, it is allowed whatever its arguments. */
struct allowed_call {
	const char *name; /* NULL ends a list */
	unsigned argument;
	uint64_t mask, value;
};

struct filter_spec {
	const struct allowed_call *lists[4];
	const unsigned long *ioctls; /* ends with 0; may be NULL */
	uint32_t otherwise;          /* if this is to allow, the lists are of what is forbidden */
};

extern const struct filter_spec filter_specs[FILTER_COUNT];
