/* Finds an image's architecture from its executables, of which a few may be foreign. */
#pragma once

#include "vmm/base/buf.h"

#define ARCH_COUNT 8

struct arch_names {
	const char *machine;       /* as in `uname -m` */
	const char *oci, *variant; /* as in container images; the variant that every CPU has */
};

const struct arch_names *arch_of_host(void);

/* Zero-initialise it. */
struct arch_votes {
	uint64_t weight[ARCH_COUNT];
};

/* `start` is the beginning of the executable file at `path`, which need not be ELF. */
void arch_vote(struct arch_votes *votes, const char *path, struct slice start);
/* As in `uname -m`, or "" if there was no ELF executable. */
const char *arch_winner(const struct arch_votes *votes);
