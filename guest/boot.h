/* From the initramfs to a root that programs can run in. For PID 1 of a guest only. */
#pragma once

#include "vmm/base/err.h"

#define AGENT_CGROUP_ROOT "/sys/fs/cgroup"

MUST_CHECK int agent_boot(struct err *err);
/* Waits until the disk has `bytes`, and grows the root file system to fill it. */
MUST_CHECK int agent_grow_root(uint64_t bytes, struct err *err);
/* Of the caller's network namespace. */
MUST_CHECK int agent_raise_loopback(struct err *err);
/* How much memory commands may use together and still leave the kernel and the agent room. */
uint64_t agent_memory_ceiling(void);
