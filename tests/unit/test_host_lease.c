/* The host's lease, and binding a sandbox to it. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "snapshot/host_lease.h"
#include "tests/unit/snapshot_rig.h"
#include "vmm/base/fd.h"
#include "vmm/client/lease.h"

static void only_the_last_lease_counts(void **state)
{
	uint64_t now = clock_ns(CLOCK_BOOTTIME);

	(void)state;
	assert_int_equal(host_lease_read(&rig_store), 0);
	assert_int_equal(host_lease_check(&rig_store, &rig_err), -EHOSTUNREACH);
	assert_ok(symlinkat("left by a crash", rig_store.dir, "lease.new"));
	assert_ok(host_lease_write(&rig_store, UINT64_MAX, &rig_err));
	assert_int_equal(host_lease_read(&rig_store), UINT64_MAX);
	assert_ok(host_lease_check(&rig_store, &rig_err));
	assert_ok(host_lease_write(&rig_store, now, &rig_err));
	assert_int_equal(host_lease_read(&rig_store), now);
	assert_int_equal(host_lease_check(&rig_store, &rig_err), -EHOSTUNREACH);
}

static void one_from_another_boot_is_none(void **state)
{
	(void)state;
	assert_ok(host_lease_write(&rig_store, UINT64_MAX, &rig_err));
	rig_store.boot_id[0] ^= 1;
	assert_int_equal(host_lease_read(&rig_store), 0);
}

static uint64_t read_of(const char *before_boot_id, const char *after)
{
	char text[256];

	snprintf(text, sizeof(text), "%s%s%s", before_boot_id, store_boot_id(&rig_store), after);
	unlinkat(rig_store.dir, "lease", 0);
	assert_ok(symlinkat(text, rig_store.dir, "lease"));
	return host_lease_read(&rig_store);
}

static void a_damaged_one_is_none(void **state)
{
	(void)state;
	assert_int_equal(read_of("00000000000000ff@", ""), 0xff);
	assert_int_equal(read_of("ff@", ""), 0);
	assert_int_equal(read_of("-0000000000000ff@", ""), 0);
	assert_int_equal(read_of("00000000000000ff", ""), 0);
	assert_int_equal(read_of("00000000000000ff@", " and more than any lease has room for"), 0);
}

static void an_unbound_policy_has_only_the_fields_of_the_last_release(void **state)
{
	SCOPED_BUF bytes = {0};
	struct field field;

	(void)state;
	policy_encode(&(struct policy){.networked = true}, &bytes);
	for (struct slice rest = buf_slice(&bytes); field_next(&rest, &field);)
		assert_in_range(field.tag, 1, 9);
}

static void a_paused_sandbox_is_bound_where_it_lies(void **state)
{
	struct client client = {.store = rig_store};
	struct sandbox sandbox = {.client = &client, .connection = -1};
	struct sandbox_record record = {.cpus = 1, .memory = MIN_MEMORY, .policy.pids = 7};

	(void)state;
	sandbox_new_id(record.id);
	memcpy(sandbox.id, record.id, sizeof(record.id));
	assert_int_equal(sandbox_bind_to_lease(&sandbox, &rig_err), -ESRCH);

	int folder = sandbox_dir_create(&rig_store, &record, &rig_err);

	assert_ok(folder);
	assert_ok(store_refer(&rig_store, sandbox_file(record.id, SANDBOX_PAUSED).text, 1, false,
			      &rig_err));
	fd_close(&folder);
	for (int round = 0; round < 2; round++) {
		assert_ok(sandbox_bind_to_lease(&sandbox, &rig_err));
		assert_ok(sandbox_record_read(&rig_store, sandbox.id, &record, &rig_err));
		assert_true(record.policy.leased);
		assert_int_equal(record.policy.pids, 7);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(only_the_last_lease_counts),
		RIG_TEST(one_from_another_boot_is_none),
		RIG_TEST(a_damaged_one_is_none),
		cmocka_unit_test(an_unbound_policy_has_only_the_fields_of_the_last_release),
		RIG_TEST(a_paused_sandbox_is_bound_where_it_lies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
