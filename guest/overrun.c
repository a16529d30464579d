#include "guest/overrun.h"

#include <sys/statvfs.h>

#include "guest/protocol.h"

/* ext4 refuses a write while a little is left, and gives some back as the writes settle. */
#define FULL_DISK_SLACK MIB

static bool disk_is_full(void)
{
	struct statvfs root;

	if (statvfs("/", &root) || (root.f_flag & ST_RDONLY) || !root.f_files)
		return false;
	return (uint64_t)root.f_bavail * root.f_frsize < FULL_DISK_SLACK || !root.f_ffree;
}

struct agent_overruns agent_overruns_of(const struct agent_cgroups *all,
					const struct agent_cgroup *cgroup, bool failed)
{
	return (struct agent_overruns){
		.forks_refused = all->counts_forks ? agent_cgroup_forks_refused(cgroup) : 0,
		.oom_kills = failed || all->memory_was_short ? agent_cgroup_oom_kills(cgroup) : 0,
		.disk_full = failed && disk_is_full(),
	};
}

void agent_overruns_put(struct buf *out, const struct agent_overruns *overruns)
{
	if (overruns->forks_refused)
		put_u64(out, TAG_FORKS_REFUSED, overruns->forks_refused);
	if (overruns->oom_kills)
		put_u64(out, TAG_OOM_KILLS, overruns->oom_kills);
	if (overruns->disk_full)
		put_u64(out, TAG_DISK_FULL, 1);
}
