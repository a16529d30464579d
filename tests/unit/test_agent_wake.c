/* Wake-ups and their hooks, and the files that a boot adjusts. */
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/account.h"
#include "guest/identity.h"
#include "tests/unit/agent_harness.h"
#include "vmm/base/fd.h"

static struct agent_stream wake(const char *hostname, bool no_hooks)
{
	struct buf fields = {0};

	put_str(&fields, TAG_HOSTNAME, hostname);
	put_u64(&fields, TAG_NO_HOOKS, no_hooks);
	return harness_request(AGENT_WAKE, &fields);
}

static void finish_wake(struct agent_stream stream)
{
	harness_expect(&stream, FRAME_OK);
	agent_stream_close(&stream);
}

static void add_hook(const char *name, const char *script)
{
	harness_shell("printf '#!/bin/sh\\n%%s\\n' '%s' >hooks/%s; chmod +x hooks/%s", script, name,
		      name);
}

static void hooks_run_in_order_before_the_next_request(void **state)
{
	SCOPED_BUF fields = {0};

	(void)state;
	add_hook("20-second", "echo second >>woken");
	add_hook("10-first", "sleep 0.1; echo first >>woken");
	add_hook("30-disabled", "echo disabled >>woken");
	harness_shell("chmod -x hooks/30-disabled");

	SCOPED_STREAM stream = wake("box", false);

	put_str(&fields, TAG_PATH, "../woken");
	harness_send(&stream, AGENT_READ, buf_slice(&fields));
	shutdown(stream.fd, SHUT_WR);
	harness_expect(&stream, FRAME_OK);

	struct slice seen = harness_expect(&stream, AGENT_DATA).all;

	assert_int_equal(seen.len, strlen("box\nfirst\nsecond\n"));
	harness_expect(&stream, FRAME_OK);
	finish_wake(wake("quiet", true));
	harness_assert_file("woken", "box\nfirst\nsecond\nquiet\n");
}

static void a_command_may_share_the_wake_ups_packet(void **state)
{
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct frame reply;
	struct err err;

	(void)state;
	put_str(&fields, TAG_HOSTNAME, "box");
	assert_int_equal(agent_call(&harness.dialer, AGENT_WAKE, &fields, &stream, &err), 0);
	fields.len = 0;
	put_str(&fields, TAG_ARG, "true");
	frame_put(&stream.out, AGENT_EXEC, buf_slice(&fields));
	assert_int_equal(agent_stream_expect_ok(&stream, &reply, &err), 0);
	harness_expect(&stream, AGENT_STARTED);
	harness_expect(&stream, AGENT_EXIT);
}

static void a_process_limit_that_cannot_be_enforced_is_an_error(void **state)
{
	struct buf fields = {0};

	(void)state;
	put_str(&fields, TAG_HOSTNAME, "box");
	put_u64(&fields, TAG_PIDS_MAX, 0);
	finish_wake(harness_request(AGENT_WAKE, &fields));
	put_str(&fields, TAG_HOSTNAME, "box");
	put_u64(&fields, TAG_PIDS_MAX, 10);

	struct agent_stream stream = harness_request(AGENT_WAKE, &fields);

	harness_expect_error(&stream, ENOENT);
}

static void protected_paths_are_bounded_and_not_empty(void **state)
{
	struct buf fields = {0};

	(void)state;
	for (int i = 0; i <= AGENT_MAX_SCOPE_PATHS; i++)
		put_str(&fields, TAG_PROTECT, "file");

	struct agent_stream stream = harness_request(AGENT_WAKE, &fields);

	harness_expect_error(&stream, EINVAL);
	put_str(&fields, TAG_PROTECT, "");
	stream = harness_request(AGENT_WAKE, &fields);
	harness_expect_error(&stream, EINVAL);
}

static void a_stuck_hook_is_killed(void **state)
{
	(void)state;
	add_hook("stuck", "touch running; sleep 600");

	struct agent_stream interrupted = wake("one", false);

	EVENTUALLY(!access("running", F_OK));

	uint64_t start = monotonic_ns();

	finish_wake(wake("two", false));
	assert_true(monotonic_ns() - start >= HARNESS_HOOKS_DEADLINE_MS * NS_PER_MS);
	finish_wake(interrupted);
	EVENTUALLY(harness_count_children() == 1); /* the spare */
}

static void a_failed_wake_up_is_reported(void **state)
{
	struct agent_stream stream = wake(NULL, false);

	(void)state;
	harness_expect_error(&stream, EINVAL);
}

static void hosts_keeps_what_people_add(void **state)
{
	SCOPED_FD fd = open("hosts", O_RDWR | O_CREAT, 0644);

	(void)state;
	harness_shell("echo '127.0.0.1 localhost' >hosts");
	assert_int_equal(agent_hosts_update(fd, "a-long-first-name"), 0);
	harness_shell("echo '10.0.0.1 below' >>hosts");
	assert_int_equal(agent_hosts_update(fd, "second"), 0);
	harness_shell("grep -q '^127.0.1.1.second  *#' hosts; "
		      "(echo '10.0.0.2 above'; cat hosts) >edited; cat edited >hosts");
	assert_int_equal(agent_hosts_update(fd, "third"), 0);
	harness_shell("awk '{print $2}' hosts >names");
	harness_assert_file("names", "third\nabove\nlocalhost\nbelow\n");
}

static void prepare_accounts(const char *expected_name, uid_t expected_uid)
{
	struct agent_account account;
	struct err err;

	/* Twice, as when a disk that has booted once becomes an image. */
	assert_int_equal(agent_accounts_prepare(".", &err), 0);
	assert_int_equal(agent_accounts_prepare(".", &err), 0);
	assert_int_equal(agent_account_find("etc", NULL, &account, &err), 0);
	assert_string_equal((char *)account.name.data, expected_name);
	assert_int_equal(account.uid, expected_uid);
	harness_shell("test -d .%s", (char *)account.home.data);
	agent_account_free(&account);
}

static void an_empty_image_gets_accounts(void **state)
{
	(void)state;
	prepare_accounts("user", 1000);
	harness_assert_file(
		"etc/passwd",
		"root:x:0:0:root:/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n");
	harness_assert_file("etc/group", "root:x:0:\nuser:x:1000:\n");
}

static void an_unfinished_last_line_is_kept(void **state)
{
	(void)state;
	harness_shell("mkdir etc bin; touch bin/bash; printf 'root:x:0:0::/:/bin/sh' >etc/passwd; "
		      "echo 'root:*:1::::::' >etc/shadow");
	prepare_accounts("user", 1000);
	harness_assert_file("etc/passwd",
			    "root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/home/user:/bin/bash\n");
	harness_assert_file("etc/shadow", "root:*:1::::::\nuser:*:1::::::\n");
}

static void the_images_own_account_is_used(void **state)
{
	(void)state;
	harness_shell("mkdir etc; echo 'node:x:1000:1000::/home/node:/bin/sh' >etc/passwd");
	prepare_accounts("node", 1000);
	harness_shell("echo 'user:x:1234:1234::/srv/user:/bin/sh' >>etc/passwd");
	prepare_accounts("user", 1234);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		AGENT_TEST(hooks_run_in_order_before_the_next_request),
		AGENT_TEST(a_command_may_share_the_wake_ups_packet),
		AGENT_TEST(a_process_limit_that_cannot_be_enforced_is_an_error),
		AGENT_TEST(protected_paths_are_bounded_and_not_empty),
		AGENT_TEST(a_stuck_hook_is_killed),
		AGENT_TEST(a_failed_wake_up_is_reported),
		FOLDER_TEST(hosts_keeps_what_people_add),
		FOLDER_TEST(an_empty_image_gets_accounts),
		FOLDER_TEST(an_unfinished_last_line_is_kept),
		FOLDER_TEST(the_images_own_account_is_used),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
