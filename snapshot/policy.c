#include "snapshot/policy.h"

#include "vmm/base/text.h"

#define FEWEST_MILLICPUS 10 /* the kernel's shortest quota */
#define MOST_MILLICPUS 1000000
#define MOST_PIDS 4194304
#define LEAST_MEMORY (64 * MIB)
#define SLOWEST_RATE (64 * KIB)

enum {
	POLICY_MILLICPUS = 1,
	POLICY_MEMORY = 2,
	POLICY_PIDS = 3,
	POLICY_DISK_RATE = 4,
	POLICY_WAIVED = 5,
	POLICY_READ_ONLY = 6,
	POLICY_PROTECT = 7,
	POLICY_NET_RATE = 8,
	POLICY_NETWORKED = 9,
	POLICY_LEASED = 10,
	POLICY_LAST_TAG = POLICY_LEASED,
};

int policy_protect(struct policy *policy, const char *path, struct err *err)
{
	size_t room = sizeof(policy->protected_paths) - policy->protected_len;

	if (!path[0])
		return err_set(err, EINVAL, "--protect needs a path, or the word config");
	if (strlen(path) >= room)
		return err_set(err, E2BIG, "the paths of --protect may have %d bytes in all",
			       POLICY_PATH_BYTES);
	text_copy(policy->protected_paths + policy->protected_len, room, path);
	policy->protected_len += strlen(path) + 1;
	return 0;
}

const char *policy_next_protected(const struct policy *policy, const char *previous)
{
	const char *next = previous ? previous + strlen(previous) + 1 : policy->protected_paths;

	return next < policy->protected_paths + policy->protected_len ? next : NULL;
}

int policy_check(const struct policy *policy, uint64_t memory, struct err *err)
{
	if (policy->millicpus &&
	    (policy->millicpus < FEWEST_MILLICPUS || policy->millicpus > MOST_MILLICPUS))
		return err_set(err, EINVAL, "--cpu-limit must be from 0.01 to 1000, or 0 for none");
	if (policy->pids > MOST_PIDS)
		return err_set(err, EINVAL, "--pids may be at most %d", MOST_PIDS);
	if (policy->disk_rate && policy->disk_rate < SLOWEST_RATE)
		return err_set(err, EINVAL, "--disk-rate must be at least 64K, or 0 for none");
	if (policy->net_rate && policy->net_rate < SLOWEST_RATE)
		return err_set(err, EINVAL, "--net-rate must be at least 64K, or 0 for none");
	if (policy->memory && (policy->memory < LEAST_MEMORY || policy->memory > memory))
		return err_set(err, EINVAL,
			       "--mem must be from 64M to the %s that the sandbox started with",
			       format_size(memory).text);
	return 0;
}

void policy_encode(const struct policy *policy, struct buf *out)
{
	put_u64(out, POLICY_MILLICPUS, policy->millicpus);
	put_u64(out, POLICY_MEMORY, policy->memory);
	put_u64(out, POLICY_PIDS, policy->pids);
	put_u64(out, POLICY_DISK_RATE, policy->disk_rate);
	put_u64(out, POLICY_WAIVED, policy->waived);
	put_u64(out, POLICY_READ_ONLY, policy->read_only);
	/* Only when set, since an older release refuses a record that has them. */
	if (policy->net_rate)
		put_u64(out, POLICY_NET_RATE, policy->net_rate);
	if (policy->networked)
		put_u64(out, POLICY_NETWORKED, 1);
	if (policy->leased)
		put_u64(out, POLICY_LEASED, 1);
	for (const char *path = NULL; (path = policy_next_protected(policy, path));)
		put_str(out, POLICY_PROTECT, path);
}

int policy_decode(struct policy *policy, struct slice record)
{
	struct fields in = fields_of(record);
	struct err ignored;

	policy->millicpus = get_u64(&in, POLICY_MILLICPUS);
	policy->memory = get_u64(&in, POLICY_MEMORY);
	policy->pids = get_u64(&in, POLICY_PIDS);
	policy->disk_rate = get_u64(&in, POLICY_DISK_RATE);
	policy->waived = (unsigned)get_u64_max(&in, POLICY_WAIVED, UINT8_MAX);
	policy->read_only = get_u64(&in, POLICY_READ_ONLY);
	policy->net_rate = get_u64_or(&in, POLICY_NET_RATE, 0);
	policy->networked = get_u64_or(&in, POLICY_NETWORKED, 0);
	policy->leased = get_u64_or(&in, POLICY_LEASED, 0);
	policy->protected_len = 0;
	for (struct field field; field_next(&record, &field);) {
		/* A rule that this release does not know is one that it cannot enforce. */
		if (field.tag > POLICY_LAST_TAG)
			return -EPROTONOSUPPORT;
		if (field.tag == POLICY_PROTECT)
			in.bad |= !value_str(field.value) ||
				  policy_protect(policy, value_str(field.value), &ignored);
	}
	return in.bad ? -EBADMSG : 0;
}

const char *overrun_name(enum counter counter)
{
	static const char *const names[OVERRUN_COUNT] = {
		[COUNTER_CPU] = "cpu",
		[COUNTER_MEMORY] = "memory",
		[COUNTER_PIDS] = "pids",
		[COUNTER_DISK_SIZE] = "disk_size",
		[COUNTER_DISK_RATE] = "disk_rate",
		[COUNTER_TIME] = "time",
		[COUNTER_CONSOLE] = "console",
		[COUNTER_NET_RATE] = "net_rate",
	};

	return names[counter];
}

void counters_encode(const struct counters *counters, struct buf *out, uint16_t tag)
{
	uint8_t bytes[sizeof(counters->value)];

	for (size_t i = 0; i < COUNTER_COUNT; i++)
		store_le64(bytes + i * 8, counters->value[i]);
	put_bytes(out, tag, bytes, sizeof(bytes));
}

void counters_decode(struct counters *counters, struct slice bytes)
{
	for (size_t i = 0; i < COUNTER_COUNT; i++)
		counters->value[i] =
			i < bytes.len / 8 ? load_le64(bytes.data + i * 8) & INT64_MAX : 0;
}
