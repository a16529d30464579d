/* Commands, as the agent runs them. */
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/backlog.h"
#include "guest/command.h"
#include "tests/unit/agent_harness.h"

#define RUN(...) harness_run((struct exec_options){.argv = __VA_ARGS__})
#define PRINTS(expected, ...)                                                                      \
	harness_assert_output((struct exec_options){.argv = __VA_ARGS__}, expected)

static struct agent_stream start_shell(const char *script, uint16_t flag, uint64_t *number)
{
	struct buf fields = {0};

	for (const char *const *arg = SHELL(script); *arg; arg++)
		put_str(&fields, TAG_ARG, *arg);
	if (flag)
		put_u64(&fields, flag, 1);

	struct agent_stream stream = harness_request(AGENT_EXEC, &fields);
	struct fields started = harness_expect(&stream, AGENT_STARTED);

	*number = get_u64(&started, TAG_COMMAND);
	return stream;
}

static struct exec_result attach(uint64_t number)
{
	struct exec_result result;
	struct err err;

	if (exec_attach(&harness.dialer, number, &(struct exec_options){.capture = true}, &result,
			&err))
		fail_msg("%s", err.text);
	return result;
}

struct census {
	size_t running, finished, attached;
	char last[128];
};

static void count_command(void *context, const struct exec_listing *listing)
{
	struct census *census = context;

	census->running += listing->result.running;
	census->finished += !listing->result.running;
	census->attached += listing->attached;
	snprintf(census->last, sizeof(census->last), "%s: %s", listing->user,
		 listing->command_line);
}

static struct census take_census(void)
{
	struct census census = {0};
	struct err err;

	assert_int_equal(exec_list(&harness.dialer, count_command, &census, &err), 0);
	return census;
}

static void reports_streams_and_status(void **state)
{
	struct exec_result result = RUN(SHELL("printf 'a\\nb'; printf oops >&2; exit 7"));

	(void)state;
	harness_assert_text(&result.out.bytes, "a\nb");
	harness_assert_text(&result.err.bytes, "oops");
	assert_int_equal(exec_exit_status(&result), 7);
	assert_true(result.command && result.pid && result.wall_us && !result.running);
	exec_result_free(&result);

	result = RUN(SHELL("kill -9 $$"));
	assert_int_equal(result.outcome, OUTCOME_SIGNALLED);
	assert_int_equal(exec_exit_status(&result), 137);
}

static size_t descriptors_when_tidy(void)
{
	struct agent_stream hello = harness_request(AGENT_HELLO, &(struct buf){0});

	harness_expect(&hello, FRAME_OK);
	harness_expect_error(&hello, EPIPE);
	return harness_count_descriptors();
}

static void short_commands_are_exact_and_leak_nothing(void **state)
{
	size_t before = descriptors_when_tidy();
	char word[16];

	(void)state;
	for (int i = 0; i < 300; i++) {
		snprintf(word, sizeof(word), "%d", i);
		PRINTS(word, ARGV("printf", word));
	}
	EVENTUALLY(descriptors_when_tidy() <= before);
	assert_int_equal(take_census().finished, 0);
}

static void tells_not_found_from_not_executable(void **state)
{
	static const struct {
		const char *program, *message;
		int status;
	} cases[] = {
		{"no-such\033[2J", "no-such\\x1b[2J: command not found", 127},
		{"", "not found", 127},
		{"./orphan", "interpreter", 127},
		{"./plain", "permission denied", 126},
		{"./garbage", "format error", 126},
		{"/", "permission denied", 126},
	};

	(void)state;
	harness_shell("cd home; echo '#!/no/such' >orphan; echo x >plain; echo x >garbage; "
		      "chmod +x orphan garbage");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct exec_result result = RUN(ARGV(cases[i].program));

		assert_int_equal(exec_exit_status(&result), cases[i].status);
		harness_assert_contains(result.message, cases[i].message);
	}
	assert_int_equal(take_census().finished, 0);
}

static void sets_environment_and_directory(void **state)
{
	char expected[256];

	(void)state;
	snprintf(expected, sizeof(expected),
		 "PATH=/usr/bin:/bin\nHOME=%s/home\nUSER=user\nLANG=C.UTF-8\nA=2=3\nAB=\n",
		 harness.folder);
	PRINTS(expected, ARGV("env"), .env = ARGV("A=1", "AB=", "PATH=/usr/bin:/bin", "A=2=3"));
	PRINTS("same\n", SHELL("[ $PWD = $HOME ] && echo same"));
	PRINTS("etc\n", SHELL("basename $PWD"), .cwd = "../etc");
	PRINTS("", ARGV("cat"));
	PRINTS("reopened\n", SHELL("echo reopened >/dev/stdout"));
}

static void takes_a_large_request(void **state)
{
	static char word[100000];

	(void)state;
	memset(word, 'x', sizeof(word) - 1);
	PRINTS("99999 99999\n", ARGV("sh", "-c", "echo ${#0} ${#1}", word, word));
}

static void refuses_a_bad_user_or_directory(void **state)
{
	struct exec_options cases[] = {
		{ARGV("true"), .user = "nobody-here"}, {ARGV("true"), .user = "user:no-group"},
		{ARGV("true"), .user = "4294967295"},  {ARGV("true"), .user = ""},
		{ARGV("true"), .cwd = "/no/such"},     {ARGV("true"), .env = ARGV("NAME")},
	};
	struct exec_result result;
	struct err err;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		assert_true(exec_run(&harness.dialer, &cases[i], &result, &err) < 0);
}

static void changes_identity(void **state)
{
	(void)state;
	if (geteuid())
		skip();
	PRINTS("1000 1000 50\n", SHELL("echo $(id -u) $(id -G)"));
	PRINTS("1000 50\n", SHELL("echo $(id -u) $(id -g)"), .user = "user:staff");
	PRINTS("777 777 /\n", SHELL("echo $(id -u) $(id -G) $PWD"), .user = "777");
	PRINTS("0\n", ARGV("id", "-u"), .user = "root");
}

static void notices_edited_accounts(void **state)
{
	(void)state;
	usleep(50000); /* so that the next spare trusts what it looks up */
	PRINTS("", ARGV("true"));
	usleep(50000);
	harness_shell("sed -i 's,/home:,/etc:,' etc/passwd");
	PRINTS("etc\n", SHELL("basename $HOME"));
}

static void starts_clean(void **state)
{
	(void)state;
	PRINTS("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n",
	       ARGV("grep", "^Sig[BI]", "/proc/self/status"));
	PRINTS("0\n1\n2\n3\n", ARGV("ls", "/proc/self/fd"));
	PRINTS("leader\n", SHELL("[ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && echo leader"));
}

static void background_jobs_live_on(void **state)
{
	(void)state;
	PRINTS("started\n", SHELL("(until [ -e go ]; do sleep 0.01; done; "
				  "head -c 1000000 /dev/zero && touch survived) & echo started"));
	harness_shell("touch home/go");
	EVENTUALLY(!access("home/survived", F_OK));

	struct exec_result result = RUN(SHELL("yes >&2 & echo line; exit 3"));

	harness_assert_text(&result.out.bytes, "line\n");
	assert_int_equal(result.exit_code, 3);
	exec_result_free(&result);
}

static void timeout_kills_the_group_and_orphans_are_reaped(void **state)
{
	struct exec_result result =
		RUN(SHELL("trap '' TERM; sleep 600 & sleep 600"), .timeout_ms = 200);

	(void)state;
	assert_int_equal(exec_exit_status(&result), 124);
	harness_assert_contains(result.message, "timed out after 200ms");
	PRINTS("", SHELL("for i in $(seq 200); do (true &); done"), .timeout_ms = UINT64_MAX);
	EVENTUALLY(harness_count_children() == 1); /* the spare */
}

static void capture_counts_what_it_drops(void **state)
{
	struct exec_result result =
		RUN(ARGV("head", "-c", "300000", "/dev/zero"), .capture_limit = 10);

	(void)state;
	assert_int_equal(result.out.bytes.len, 10);
	assert_int_equal(result.out.dropped, 299990);
	exec_result_free(&result);
}

static void detached_output_is_bounded_and_counted(void **state)
{
	struct exec_result result =
		RUN(SHELL("head -c 5000000 /dev/zero; printf end; exit 4"), .detach = true);
	uint64_t number = result.command;
	struct err err;

	(void)state;
	assert_true(result.running);
	EVENTUALLY(take_census().finished == 1);
	harness_assert_contains(take_census().last, "user: sh -c head -c");
	assert_int_equal(exec_signal(&harness.dialer, number, SIGTERM, &err), -ESRCH);
	result = attach(number);
	assert_int_equal(result.exit_code, 4);
	assert_in_range(result.out.bytes.len, AGENT_BACKLOG_BYTES * 9 / 10,
			AGENT_BACKLOG_BYTES * 2);
	assert_int_equal(result.out.bytes.len + result.out.dropped, 5000003);
	assert_memory_equal(result.out.bytes.data + result.out.bytes.len - 3, "end", 3);
	harness_assert_contains(result.message, "dropped");
	exec_result_free(&result);
	assert_int_equal(
		exec_attach(&harness.dialer, number, &(struct exec_options){0}, &result, &err),
		-ESRCH);
}

static void keeps_a_bounded_number_of_results(void **state)
{
	(void)state;
	for (int i = 0; i < AGENT_MAX_KEPT_RESULTS + 10; i++)
		RUN(ARGV("true"), .detach = true);
	EVENTUALLY(!take_census().running);
	assert_int_equal(take_census().finished, AGENT_MAX_KEPT_RESULTS);
}

static void a_lost_client_leaves_the_command_running(void **state)
{
	uint64_t number;
	struct agent_stream stream = start_shell("read line; echo got $line", TAG_STDIN, &number);
	struct buf fields = {0};

	(void)state;
	agent_stream_close(&stream);
	EVENTUALLY(!take_census().attached);
	put_u64(&fields, TAG_COMMAND, number);
	stream = harness_request(AGENT_ATTACH, &fields);
	harness_send(&stream, AGENT_STDIN, slice_of_str("it\n"));
	harness_expect(&stream, AGENT_STARTED);
	assert_memory_equal(harness_expect(&stream, AGENT_STDOUT).all.data, "got it\n", 7);
	harness_expect(&stream, AGENT_EXIT);
	agent_stream_close(&stream);
}

static void a_half_close_ends_stdin_only(void **state)
{
	uint64_t number;
	struct agent_stream stream = start_shell("wc -c", TAG_STDIN, &number);

	(void)state;
	harness_send(&stream, AGENT_STDIN, slice_of_str("four"));
	shutdown(stream.fd, SHUT_WR);
	assert_memory_equal(harness_expect(&stream, AGENT_STDOUT).all.data, "4\n", 2);
	harness_expect(&stream, AGENT_EXIT);
	agent_stream_close(&stream);

	stream = start_shell("sleep 600", 0, &number);
	shutdown(stream.fd, SHUT_WR);
	assert_int_equal(take_census().attached, 1);
	agent_stream_close(&stream);
	EVENTUALLY(!take_census().attached);
}

static void attach_takes_over_from_a_stalled_client(void **state)
{
	uint64_t number;
	struct agent_stream stalled =
		start_shell("head -c 8000000 /dev/zero; printf end", 0, &number);

	(void)state;
	PRINTS("others run\n", ARGV("echo", "others", "run"));
	assert_int_equal(take_census().running, 1); /* held back, and not buffered */

	struct exec_result result = attach(number);

	assert_int_equal(result.out.dropped, 0);
	assert_memory_equal(result.out.bytes.data + result.out.bytes.len - 3, "end", 3);

	size_t total = result.out.bytes.len;
	struct frame frame;
	struct err err;

	while (!agent_stream_next(&stalled, &frame, &err))
		total += frame.payload.len;
	assert_int_equal(total, 8000003);
	exec_result_free(&result);
	agent_stream_close(&stalled);
}

static void a_signal_overtakes_stuck_stdin(void **state)
{
	static const uint8_t chunk[AGENT_CHUNK_BYTES];
	uint64_t number;
	struct agent_stream stream = start_shell("exec sleep 600", TAG_STDIN, &number);
	struct err err;
	int sent = 0;

	(void)state;
	while (!frame_send(stream.fd, AGENT_STDIN, (struct slice){chunk, sizeof(chunk)},
			   monotonic_ns() + 200 * NS_PER_MS))
		assert_true(++sent < 100);
	assert_int_equal(exec_signal(&harness.dialer, number, SIGTERM, &err), 0);

	struct fields exit = harness_expect(&stream, AGENT_EXIT);

	assert_int_equal(get_u64(&exit, TAG_SIGNAL), SIGTERM);
	agent_stream_close(&stream);
}

static void a_terminal_has_a_size_and_keeps_its_output(void **state)
{
	struct exec_result result = RUN(SHELL("echo $TERM; head -c 100000 /dev/zero"), .tty = true);

	(void)state;
	assert_int_equal(result.out.bytes.len, 100016);
	assert_memory_equal(result.out.bytes.data, "xterm-256color\r\n", 16);
	exec_result_free(&result);

	uint64_t number;
	struct agent_stream stream = start_shell("stty size >size; cat >typed", TAG_PTY, &number);
	struct frame frame = {0};
	struct err err;

	harness_send(&stream, AGENT_STDIN, slice_of_str("no newline"));
	harness_send(&stream, AGENT_END, (struct slice){0});
	while (frame.type != AGENT_EXIT)
		assert_int_equal(agent_stream_next(&stream, &frame, &err), 0);
	harness_assert_file("home/size", "24 80\n");
	harness_assert_file("home/typed", "no newline");
	agent_stream_close(&stream);
}

static void survives_the_death_of_its_spare(void **state)
{
	(void)state;
	descriptors_when_tidy();
	harness_shell(
		"kill -9 $(grep -l '^PPid:.%d$' /proc/[0-9]*/status 2>/dev/null | cut -d/ -f3)",
		harness.agent);
	usleep(100000);
	PRINTS("fine\n", ARGV("echo", "fine"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		AGENT_TEST(reports_streams_and_status),
		AGENT_TEST(short_commands_are_exact_and_leak_nothing),
		AGENT_TEST(tells_not_found_from_not_executable),
		AGENT_TEST(sets_environment_and_directory),
		AGENT_TEST(takes_a_large_request),
		AGENT_TEST(refuses_a_bad_user_or_directory),
		AGENT_TEST(changes_identity),
		AGENT_TEST(notices_edited_accounts),
		AGENT_TEST(starts_clean),
		AGENT_TEST(background_jobs_live_on),
		AGENT_TEST(timeout_kills_the_group_and_orphans_are_reaped),
		AGENT_TEST(capture_counts_what_it_drops),
		AGENT_TEST(detached_output_is_bounded_and_counted),
		AGENT_TEST(keeps_a_bounded_number_of_results),
		AGENT_TEST(a_lost_client_leaves_the_command_running),
		AGENT_TEST(a_half_close_ends_stdin_only),
		AGENT_TEST(attach_takes_over_from_a_stalled_client),
		AGENT_TEST(a_signal_overtakes_stuck_stdin),
		AGENT_TEST(a_terminal_has_a_size_and_keeps_its_output),
		AGENT_TEST(survives_the_death_of_its_spare),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
