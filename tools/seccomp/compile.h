/*
 * Turns a list of system calls into classic BPF. The kernel compiles each filter at every start, at
 * some 1,700 instructions for each step of it, and libseccomp's own programs are far longer.
 */
#pragma once

#include <linux/filter.h>

#include "tools/seccomp/lists.h"

/* So that any jump can reach the end. */
#define PROGRAM_MAX_STEPS 256

struct program {
	struct sock_filter step[PROGRAM_MAX_STEPS];
	size_t count;
};

/* `arch` is SCMP_ARCH_X86_64 or SCMP_ARCH_AARCH64. */
MUST_CHECK int filter_compile(const struct filter_spec *spec, uint32_t arch,
			      struct program *program, struct err *err);
