/* Holding a sandbox to its limits: the CPU's cgroup, the disk's rate, and the balloon. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

#define WATCH_EVERY_NS NS_PER_S
#define WATCH_UNLIMITED_EVERY_NS (5 * NS_PER_S)
/* How long a guest may take to give memory up, and what the monitor needs beside it. */
#define BALLOON_GRACE_MS 30000
#define MONITOR_OVERHEAD (32 * MIB)
/* Past the machine's own size by this much, the monitor cannot be the one that was started. */
#define BEYOND_ANY_OVERHEAD (512 * MIB)

int limits_create_cgroup(struct keeper *keeper, struct err *err)
{
	struct limits *limits = &keeper->limits;
	int rc = cgroup_choose(&limits->cgroup, 0, keeper->record->id, err);

	/* Noted first, so that it is found again if this process is killed. */
	if (!rc && symlinkat(limits->cgroup.path, keeper->folder, SANDBOX_CGROUP))
		rc = err_sys(err, errno, "cannot write to the sandbox's folder");
	return rc ? rc : cgroup_create(&limits->cgroup, keeper->record->policy.millicpus, err);
}

void limits_put_for_monitor(const struct keeper *keeper, struct buf *fields)
{
	const struct sandbox_record *record = keeper->record;

	put_u64(fields, MONITOR_DISK_BYTES, record->disk);
	put_u64(fields, MONITOR_DISK_RATE, record->policy.disk_rate);
	put_u64(fields, MONITOR_NET_RATE, record->policy.net_rate);
	put_u64(fields, MONITOR_BALLOON_PAGES,
		record->policy.memory ? (record->memory - record->policy.memory) / PAGE_BYTES : 0);
}

static void schedule_watch(struct keeper *keeper)
{
	const struct policy *policy = &keeper->record->policy;

	keeper->limits.watch_due =
		monotonic_ns() +
		(policy->millicpus || policy->memory ? WATCH_EVERY_NS : WATCH_UNLIMITED_EVERY_NS);
}

void limits_begin_watch(struct keeper *keeper)
{
	keeper->limits.memory_grace_ends = deadline_after_ms(BALLOON_GRACE_MS);
	schedule_watch(keeper);
}

uint64_t limits_private_memory(const struct keeper *keeper)
{
	char text[256] = {0}, *at = text;
	uint64_t pages[3] = {0}; /* mapped, resident, and resident from files */

	if (pread(keeper->monitor.memory_usage, text, sizeof(text) - 1, 0) <= 0)
		return 0;
	for (size_t i = 0; i < ARRAY_LEN(pages); i++)
		pages[i] = strtoull(at, &at, 10);
	return (pages[1] - min_u64(pages[1], pages[2])) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void stop_for(struct keeper *keeper, enum counter counter, const char *what, uint64_t used,
		     uint64_t limit)
{
	struct err reason;

	audit_overrun(&keeper->audit, counter, 1,
		      json_pack("{s:o}", "used_bytes", json_count(used)));
	keeper_end(keeper, FATE_STOPPED,
		   err_set(&reason, ENOMEM, "the guest kept %s of %s, over its limit of %s",
			   format_size(used).text, what, format_size(limit).text),
		   &reason);
}

/* A balloon works only with the guest's help, and the machine's size only with the monitor's. */
static void watch_memory(struct keeper *keeper)
{
	const struct sandbox_record *record = keeper->record;
	bool shrunk = record->policy.memory && monotonic_ns() >= keeper->limits.memory_grace_ends;
	uint64_t limit = shrunk ? record->policy.memory : record->memory;
	uint64_t used = limits_private_memory(keeper);

	if (used > limit + (shrunk ? MONITOR_OVERHEAD : BEYOND_ANY_OVERHEAD))
		stop_for(keeper, COUNTER_MEMORY, "memory", used, limit);
}

static void watch_disk(struct keeper *keeper)
{
	uint64_t limit = keeper->record->disk + keeper->record->memory;
	uint64_t used = chain_unsealed_bytes(&keeper->chain);

	if (used > limit + limit / 16 + BEYOND_ANY_OVERHEAD)
		stop_for(keeper, COUNTER_DISK_SIZE, "files", used, limit);
}

void limits_count_throttling(struct keeper *keeper)
{
	struct limits *limits = &keeper->limits;
	uint64_t total = limits->cgroup.path[0] ? cgroup_times_throttled(&limits->cgroup) : 0;

	if (total > limits->times_throttled) {
		audit_overrun(&keeper->audit, COUNTER_CPU, total - limits->times_throttled, NULL);
		limits->times_throttled = total;
	}
}

void limits_watch(struct keeper *keeper)
{
	schedule_watch(keeper);
	if (lease_has_lapsed(keeper)) /* its own thread sleeps through one that is cut short */
		return;
	limits_count_throttling(keeper);
	watch_memory(keeper);
	watch_disk(keeper);
}

static void read_changes(struct fields *in, struct sandbox_record *record)
{
	struct policy *policy = &record->policy;

	policy->millicpus = get_u64_or(in, CONTROL_MILLICPUS, policy->millicpus);
	policy->memory = get_u64_or(in, CONTROL_MEMORY, policy->memory);
	record->disk = get_u64_or(in, CONTROL_DISK_BYTES, record->disk);
	policy->pids = get_u64_or(in, CONTROL_PIDS, policy->pids);
	policy->disk_rate = get_u64_or(in, CONTROL_DISK_RATE, policy->disk_rate);
	policy->net_rate = get_u64_or(in, CONTROL_NET_RATE, policy->net_rate);
	if (policy->memory == record->memory)
		policy->memory = 0;
	if (has_field(in, CONTROL_IDLE_PAUSE_MS))
		record->idle_pause_ms = get_u64_max(in, CONTROL_IDLE_PAUSE_MS, LONGEST_DURATION_MS);
	if (has_field(in, CONTROL_TTL_MS)) {
		uint64_t ttl_ms = get_u64_max(in, CONTROL_TTL_MS, LONGEST_DURATION_MS);

		record->expires_ns = ttl_ms ? clock_ns(CLOCK_REALTIME) + ttl_ms * NS_PER_MS : 0;
	}
}

/* The keeper may not write to cgroups, so the client has done that. This sees that it did. */
static int adopt_cgroup(struct keeper *keeper, uint64_t millicpus, struct err *err)
{
	struct cgroup *cgroup = &keeper->limits.cgroup;
	ssize_t len =
		readlinkat(keeper->folder, SANDBOX_CGROUP, cgroup->path, sizeof(cgroup->path) - 1);

	cgroup->path[len < 0 ? 0 : len] = '\0';
	if (millicpus && !cgroup_enforces(cgroup, millicpus))
		return err_set(
			err, EINVAL,
			"the sandbox's cgroup does not have that CPU limit (use vmm update)");
	return 0;
}

int limits_update(struct keeper *keeper, struct fields *in, struct err *err)
{
	struct sandbox_record changed = *keeper->record;
	SCOPED_BUF fields = {0};

	read_changes(in, &changed);

	int rc = in->bad ? err_set(err, EINVAL, "a limit is malformed")
			 : policy_check(&changed.policy, changed.memory, err);

	if (!rc)
		rc = check_disk_growth(keeper->record, changed.disk, err);
	if (!rc && changed.policy.memory && !limits_private_memory(keeper))
		rc = err_set(err, ENOTSUP,
			     "cannot enforce --mem: the monitor is not to be seen in /proc");
	if (!rc && has_field(in, CONTROL_MILLICPUS))
		rc = adopt_cgroup(keeper, changed.policy.millicpus, err);
	if (rc || (rc = sandbox_record_update(keeper->store, &changed, err)))
		return rc;

	uint64_t grace_ends = keeper->limits.memory_grace_ends;

	*keeper->record = changed;
	keeper->chain.disk_bytes = changed.disk;
	audit_event(&keeper->audit, "update", describe_policy(keeper->record));
	limits_begin_watch(keeper);
	if (!has_field(in, CONTROL_MEMORY))
		keeper->limits.memory_grace_ends = grace_ends;
	limits_put_for_monitor(keeper, &fields);
	return keeper_send(keeper, MONITOR_LIMITS, &fields, NULL, err);
}
