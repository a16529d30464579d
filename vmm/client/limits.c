#include "vmm/client/limits.h"

#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/jail/cgroup.h"

/* Done here because the keeper, being confined, may not. */
static int limit_cpu(struct sandbox *sandbox, const struct sandbox_info *info, uint64_t millicpus,
		     struct err *err)
{
	struct store_path note = sandbox_file(sandbox->id, SANDBOX_CGROUP);
	int dir = sandbox->client->store.dir;
	struct cgroup cgroup = {0};

	if (readlinkat(dir, note.text, cgroup.path, sizeof(cgroup.path) - 1) > 0)
		return cgroup_set_limit(&cgroup, millicpus, err);
	if (!millicpus)
		return 0;

	int rc = cgroup_choose(&cgroup, (pid_t)info->monitor_pid, sandbox->id, err);

	if (rc)
		return rc;
	if (symlinkat(cgroup.path, dir, note.text))
		return err_sys(err, errno, "cannot write to the sandbox's folder");
	if ((rc = cgroup_create(&cgroup, millicpus, err)) ||
	    (rc = cgroup_move_into(&cgroup, (pid_t)info->monitor_pid, err))) {
		rmdir(cgroup.path);
		unlinkat(dir, note.text, 0);
	}
	return rc;
}

/* One that does not run may be on a host that has no cgroups for it, and could then never start. */
static int lift_stored_cpu_limit(struct sandbox *sandbox, struct err *err)
{
	const struct store *store = &sandbox->client->store;
	struct sandbox_record record;
	SCOPED_FD lock = -1;

	if (sandbox_dir_probe(store, sandbox->id, &lock) != SANDBOX_IS_PAUSED)
		return 0;

	int rc = sandbox_record_read(store, sandbox->id, &record, err);

	record.policy.millicpus = 0;
	return rc ? rc : sandbox_record_update(store, &record, err);
}

static void put_change(struct buf *request, uint16_t tag, uint64_t value, uint64_t *in_policy)
{
	if (value == LIMIT_UNCHANGED)
		return;
	put_u64(request, tag, value);
	if (in_policy)
		*in_policy = value;
}

int sandbox_update(struct sandbox *sandbox, const struct limit_changes *changes, struct err *err)
{
	SCOPED_BUF request = {0};
	SCOPED_BUF storage = {0};
	struct sandbox_info info;
	struct policy *policy = &info.record.policy;
	struct fields reply;
	int rc = sandbox_describe(sandbox, &info, err);

	if (rc)
		return rc;
	put_change(&request, CONTROL_MILLICPUS, changes->millicpus, &policy->millicpus);
	put_change(&request, CONTROL_MEMORY, changes->memory, &policy->memory);
	put_change(&request, CONTROL_PIDS, changes->pids, &policy->pids);
	put_change(&request, CONTROL_DISK_RATE, changes->disk_rate, &policy->disk_rate);
	put_change(&request, CONTROL_NET_RATE, changes->net_rate, &policy->net_rate);
	put_change(&request, CONTROL_TTL_MS, changes->ttl_ms, NULL);
	put_change(&request, CONTROL_IDLE_PAUSE_MS, changes->idle_pause_ms, NULL);
	put_change(&request, CONTROL_DISK_BYTES, changes->disk, NULL);
	if ((rc = policy_check(policy, info.record.memory, err)) ||
	    (changes->disk != LIMIT_UNCHANGED &&
	     (rc = check_disk_growth(&info.record, changes->disk, err))))
		return rc;

	if (!changes->millicpus && sandbox->client->keeper_main &&
	    (rc = lift_stored_cpu_limit(sandbox, err)))
		return rc;

	/* While this is open the sandbox is not idle, so its monitor stays the same one. */
	SCOPED_FD connection = sandbox_dial(sandbox, err);

	if (connection < 0)
		return connection;
	if (changes->millicpus != LIMIT_UNCHANGED &&
	    !(rc = sandbox_ask_keeper(sandbox, &info, err)))
		rc = info.monitor_pid ? limit_cpu(sandbox, &info, changes->millicpus, err)
				      : err_set(err, ESRCH, "sandbox %s has just stopped running",
						sandbox->id);
	return rc ? rc : control_call(connection, CONTROL_UPDATE, &request, &storage, &reply, err);
}

int sandbox_stats(struct sandbox *sandbox, struct sandbox_info *info, struct usage *usage,
		  struct err *err)
{
	SCOPED_BUF storage = {0};
	SCOPED_FD lock = -1;
	struct fields reply;
	struct timespec used = {0};
	clockid_t clock;
	int rc = sandbox_describe(sandbox, info, err);
	SCOPED_FD connection = rc ? rc : sandbox_connect(sandbox, &info->state, &lock, err);

	*usage = (struct usage){0};
	if (connection < 0)
		return lock < 0 ? connection : 0;
	if ((rc = control_call(connection, CONTROL_STATS, &(struct buf){0}, &storage, &reply, err)))
		return rc;
	counters_decode(&info->record.counters, get_bytes(&reply, CONTROL_COUNTERS));
	if (!clock_getcpuclockid((pid_t)get_u64(&reply, CONTROL_MONITOR_PID), &clock))
		clock_gettime(clock, &used);
	usage->cpu_ms = (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / NS_PER_MS;
	usage->private_memory = get_u64(&reply, CONTROL_MEMORY);
	usage->balloon_bytes = get_u64(&reply, CONTROL_BALLOON_BYTES);
	usage->disk_read_bytes = get_u64(&reply, CONTROL_DISK_READ_BYTES);
	usage->disk_written_bytes = get_u64(&reply, CONTROL_DISK_WRITTEN_BYTES);
	usage->net_sent_bytes = get_u64(&reply, CONTROL_NET_SENT_BYTES);
	usage->net_received_bytes = get_u64(&reply, CONTROL_NET_RECEIVED_BYTES);
	return 0;
}
