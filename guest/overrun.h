/* The limits that a command ran into. */
#pragma once

#include "guest/cgroup.h"

struct agent_overruns {
	uint64_t forks_refused, oom_kills;
	bool disk_full;
};

/* For a command that has ended. If all went well, this asks the kernel nothing. */
struct agent_overruns agent_overruns_of(const struct agent_cgroups *all,
					const struct agent_cgroup *cgroup, bool failed);
/* Appends the fields of AGENT_EXIT that tell of them. */
void agent_overruns_put(struct buf *out, const struct agent_overruns *overruns);
