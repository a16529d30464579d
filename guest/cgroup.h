/*
 * One cgroup for each command, all under a common memory ceiling and process limit. Where there is
 * no hierarchy, as in the unit tests, every call still works and a process group has to do.
 */
#pragma once

#include <sys/types.h>

#include "guest/events.h"
#include "vmm/base/buf.h"
#include "vmm/base/err.h"

#define AGENT_COMMANDS_CGROUP "commands"

struct agent_cgroups {
	int root_fd; /* -1 without a hierarchy */
	uint64_t memory_ceiling;
	uint64_t pids_max;     /* 0: none */
	bool counts_forks;     /* there is a process limit, or there was one */
	bool memory_was_short; /* until then, no command's OOM kills need to be looked up */
	struct agent_events *events;
	struct agent_watch memory_events;
	uint64_t last_id;
	struct buf retired; /* the ids of cgroups to remove when they are empty */
};

struct agent_cgroup {
	uint64_t id;
	int dir_fd;
	int cpu_fd, peak_fd; /* opened ahead, since every result needs them */
};

#define AGENT_NO_CGROUP ((struct agent_cgroup){.dir_fd = -1, .cpu_fd = -1, .peak_fd = -1})

/* `root` is where cgroup2 is mounted, or NULL. */
MUST_CHECK int agent_cgroups_init(struct agent_cgroups *all, struct agent_events *events,
				  const char *root, uint64_t memory_ceiling, struct err *err);
/* Limits the processes and threads of all commands together; 0 lifts the limit. */
MUST_CHECK int agent_cgroups_limit(struct agent_cgroups *all, uint64_t pids_max, struct err *err);
/* Removes the retired cgroups that have become empty. */
void agent_cgroups_sweep(struct agent_cgroups *all);

/* Like fork, with the child born in a new cgroup. Returns a negative errno on failure. */
MUST_CHECK pid_t agent_cgroup_fork(struct agent_cgroups *all, struct agent_cgroup *cgroup);
/* The same, but outside the process limit. */
MUST_CHECK pid_t agent_cgroup_fork_exempt(struct agent_cgroups *all, struct agent_cgroup *cgroup);
/* Leaves its processes running. */
void agent_cgroup_retire(struct agent_cgroups *all, struct agent_cgroup *cgroup);

/* Also kills `leader`, if it is not 0, and its process group: root may have moved them out. */
void agent_cgroup_kill(const struct agent_cgroup *cgroup, pid_t leader);

bool agent_cgroup_populated(const struct agent_cgroup *cgroup);
uint64_t agent_cgroup_oom_kills(const struct agent_cgroup *cgroup);
uint64_t agent_cgroup_forks_refused(const struct agent_cgroup *cgroup);
uint64_t agent_cgroup_cpu_us(const struct agent_cgroup *cgroup);
uint64_t agent_cgroup_peak_bytes(const struct agent_cgroup *cgroup);
