/* The host's reader of scans, and the comparison of two. */
#include "tests/fuzz/agent_mock.h"
#include "vmm/client/diff.h"

enum {
	SCAN_BEFORE = 1,
	SCAN_AFTER
};

static void count_change(void *count, enum diff_kind kind, const char *path,
			 enum agent_file_type type)
{
	check(path[0] == '/' && !strstr(path, "/../") && !strstr(path, "//"));
	check(diff_kind_name(kind) && diff_type_name(type));
	++*(size_t *)count;
}

static size_t count_changes(const struct diff_scan *before, const struct diff_scan *after)
{
	size_t count = 0;

	check(!diff_compare(before, after, count_change, &count));
	return count;
}

static bool read_scan(struct slice frames, struct diff_scan *scan)
{
	struct agent_mock agent;
	struct err err;

	agent_mock_open(&agent, frames);

	int rc = diff_scan(&agent.dialer, scan, &err);

	agent_mock_close(&agent);
	return !rc;
}

void fuzz_one(struct slice input)
{
	struct fields in = fields_of(input);
	struct diff_scan before = {0}, after = {0};

	if (read_scan(get_bytes(&in, SCAN_BEFORE), &before) &&
	    read_scan(get_bytes(&in, SCAN_AFTER), &after)) {
		check(count_changes(&before, &after) == count_changes(&after, &before));
		check(!count_changes(&after, &after));
	}
	diff_scan_free(&before);
	diff_scan_free(&after);
}

void fuzz_seeds(void)
{
	struct buf seed = {0};

	IN_FIELD (&seed, SCAN_BEFORE)
		put_tree(&seed, true);
	IN_FIELD (&seed, SCAN_AFTER)
		put_tree(&seed, true);
	seed_add(&seed);
}
