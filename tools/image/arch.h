/* Finds an image's architecture from its executables, of which a few may be foreign. */
#pragma once

#include "vmm/base/buf.h"

#define ARCH_COUNT 8

/* This host's, as in `uname -m` and as container images name it. */
#ifdef __aarch64__
#define HOST_ARCH "aarch64"
#define HOST_OCI_ARCH "arm64"
#define HOST_OCI_VARIANT "v8"
#else
#define HOST_ARCH "x86_64"
#define HOST_OCI_ARCH "amd64"
#define HOST_OCI_VARIANT "v1"
#endif

/* Zero-initialise it. */
struct arch_votes {
	uint64_t weight[ARCH_COUNT];
};

/* `start` is the beginning of the executable file at `path`, which need not be ELF. */
void arch_vote(struct arch_votes *votes, const char *path, struct slice start);
/* As in `uname -m`, or "" if there was no ELF executable. */
const char *arch_winner(const struct arch_votes *votes);
