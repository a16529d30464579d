/* A cgroup (version 2) that limits one monitor's CPU. A sandbox has one for that, or from a pool.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "vmm/base/err.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

struct cgroup {
	char path[1024]; /* "" for none */
};

/* Where the cgroup of sandbox `id` belongs: beneath the one that `pid` (0: this process) is in. */
MUST_CHECK int cgroup_choose(struct cgroup *cgroup, pid_t pid, const char *id, struct err *err);
/* `millicpus` is in thousandths of a CPU; 0 lifts the limit. */
MUST_CHECK int cgroup_create(const struct cgroup *cgroup, uint64_t millicpus, struct err *err);
MUST_CHECK int cgroup_set_limit(const struct cgroup *cgroup, uint64_t millicpus, struct err *err);
/* The same in two steps, for a process that will be confined by the time that it knows the limit.
 */
MUST_CHECK int cgroup_open_limit(const struct cgroup *cgroup);
MUST_CHECK int cgroup_write_limit(int limit, uint64_t millicpus);
/* Slow, so only for a monitor that runs already. A new one is cloned into its cgroup. */
MUST_CHECK int cgroup_move_into(const struct cgroup *cgroup, pid_t pid, struct err *err);

bool cgroup_enforces(const struct cgroup *cgroup, uint64_t millicpus);
/* In how many periods it has been held back. */
uint64_t cgroup_times_throttled(const struct cgroup *cgroup);

/* Explains a failure, with the line that gets a cgroup to manage. */
int cgroup_explain(const struct cgroup *cgroup, int code, struct err *err);
