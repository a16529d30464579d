/* Changing a sandbox's limits while it runs, and reading what it has used. */
#pragma once

#include "vmm/client/sandbox.h"

#define LIMIT_UNCHANGED UINT64_MAX

/* For each but the disk's size, 0 lifts the limit. */
struct limit_changes {
	uint64_t millicpus, memory, disk, pids, disk_rate, net_rate, ttl_ms, idle_pause_ms;
};

#define NO_LIMIT_CHANGES                                                                           \
	((struct limit_changes){LIMIT_UNCHANGED, LIMIT_UNCHANGED, LIMIT_UNCHANGED,                 \
				LIMIT_UNCHANGED, LIMIT_UNCHANGED, LIMIT_UNCHANGED,                 \
				LIMIT_UNCHANGED, LIMIT_UNCHANGED})

MUST_CHECK int sandbox_update(struct sandbox *sandbox, const struct limit_changes *changes,
			      struct err *err);

/* The monitor's, since it last started. */
struct usage {
	uint64_t cpu_ms, private_memory, balloon_bytes, disk_read_bytes, disk_written_bytes;
	uint64_t net_sent_bytes, net_received_bytes;
};

/* Wakes nothing. For one that does not run, `usage` is zeros. */
MUST_CHECK int sandbox_stats(struct sandbox *sandbox, struct sandbox_info *info,
			     struct usage *usage, struct err *err);
