/* What a sandbox is held to, and how often it has run into that. Both outlive pause and rollback.
 */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/fields.h"

#define POLICY_PATH_BYTES 4096

/* For each limit, 0 is none. */
struct policy {
	uint64_t millicpus;
	uint64_t memory; /* below the machine's size: the balloon takes the rest */
	uint64_t pids;
	uint64_t disk_rate; /* bytes a second */
	uint64_t net_rate;
	unsigned waived; /* a set of enum mechanism */
	bool read_only;
	bool networked; /* its folder has network settings */
	bool leased;    /* it runs only while its host has a lease; see host_lease.h */
	size_t protected_len;
	char protected_paths[POLICY_PATH_BYTES]; /* each ends with a NUL */
};

MUST_CHECK int policy_protect(struct policy *policy, const char *path, struct err *err);
/* The path after `previous`, which is NULL for the first; or NULL. */
const char *policy_next_protected(const struct policy *policy, const char *previous);
/* `memory` is the machine's size. */
MUST_CHECK int policy_check(const struct policy *policy, uint64_t memory, struct err *err);

void policy_encode(const struct policy *policy, struct buf *out);
MUST_CHECK int policy_decode(struct policy *policy, struct slice record);

/* Stored by position, so new ones go last. */
enum counter {
	COUNTER_CPU,
	COUNTER_MEMORY,
	COUNTER_PIDS,
	COUNTER_DISK_SIZE,
	COUNTER_DISK_RATE,
	COUNTER_TIME,
	COUNTER_CONSOLE,
	COUNTER_NET_RATE,
	OVERRUN_COUNT,
	COUNTER_REQUESTS = 16,
	COUNTER_COMMANDS,
	COUNTER_AUDIT_DROPPED,
	COUNTER_COUNT,
};

struct counters {
	uint64_t value[COUNTER_COUNT];
};

/* Of one below OVERRUN_COUNT, as the audit trail and `vmm stats` spell it. */
const char *overrun_name(enum counter counter);
void counters_encode(const struct counters *counters, struct buf *out, uint16_t tag);
void counters_decode(struct counters *counters, struct slice bytes);
