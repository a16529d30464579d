/* The host's side of a command: standard streams, signals, the terminal, and a bad agent. */
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utmp.h>

#include "guest/overrun.h"
#include "tests/unit/agent_harness.h"
#include "vmm/base/fd.h"
#include "vmm/client/exec_result.h"

/* Runs the client in a child, as `vmm exec` would, and closes `in` and `out` here. */
static pid_t start_client(struct exec_options options, int in, int out)
{
	pid_t pid = fork();

	if (pid) {
		close(in);
		close(out);
		return pid;
	}

	struct exec_result result;
	struct err err;

	dup2(in, STDIN_FILENO);
	dup2(out, STDOUT_FILENO);
	if (options.tty)
		login_tty(in);
	fd_close_others(NULL, 0);
	signal(SIGINT, SIG_DFL);
	signal(SIGHUP, SIG_IGN);

	int rc = exec_run(&harness.dialer, &options, &result, &err);

	if ((fcntl(STDIN_FILENO, F_GETFL) | fcntl(STDOUT_FILENO, F_GETFL)) & O_NONBLOCK)
		_exit(99);
	_exit(rc ? EXIT_VMM_FAILED : exec_exit_status(&result));
}

static int wait_for_client(pid_t pid)
{
	int status;

	EVENTUALLY(waitpid(pid, &status, WNOHANG) == pid);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static int open_null(void)
{
	return open("/dev/null", O_RDWR);
}

static void binary_data_round_trips(void **state)
{
	struct exec_options options = {ARGV("cat"), .interactive = true};
	SCOPED_BUF sent = {0};
	SCOPED_BUF received = {0};
	int out[2];

	(void)state;
	harness_shell("head -c 20000001 /dev/urandom >data");
	assert_int_equal(pipe(out), 0);

	pid_t client = start_client(options, open("data", O_RDONLY), out[1]);

	assert_int_equal(fd_read_to_end(out[0], &received, GIB), 0);
	assert_int_equal(wait_for_client(client), 0);
	assert_int_equal(file_read(AT_FDCWD, "data", &sent, GIB), 0);
	assert_int_equal(received.len, sent.len);
	assert_true(!memcmp(received.data, sent.data, sent.len));
	close(out[0]);
}

static void never_waits_for_the_end_of_stdin(void **state)
{
	struct exec_options options = {SHELL("exit 5"), .interactive = true};
	int in[2];

	(void)state;
	assert_int_equal(pipe(in), 0);
	assert_int_equal(wait_for_client(start_client(options, in[0], open_null())), 5);
	close(in[1]);
	options.argv = ARGV("head", "-c", "1");
	assert_int_equal(
		wait_for_client(start_client(options, open("/dev/zero", O_RDONLY), open_null())),
		0);
}

static void stdin_flows_while_stdout_is_stalled(void **state)
{
	static const uint8_t data[4 * MIB];
	struct exec_options options = {SHELL("yes & cat >/dev/null; touch read; wait"),
				       .interactive = true};
	int in[2], out[2];

	(void)state;
	assert_int_equal(pipe(in) | pipe(out), 0);

	pid_t client = start_client(options, in[0], out[1]);

	assert_int_equal(fd_write_all(in[1], data, sizeof(data)), 0);
	close(in[1]);
	EVENTUALLY(!access("home/read", F_OK));
	close(out[0]);
	assert_int_equal(wait_for_client(client), 128 + SIGPIPE);
}

static void a_closed_stdout_ends_even_a_stubborn_command(void **state)
{
	struct exec_options options = {
		.argv = SHELL("trap '' PIPE; while :; do echo x; sleep 0.01; done")};
	int out[2];

	(void)state;
	assert_int_equal(pipe(out), 0);
	close(out[0]);
	assert_int_equal(wait_for_client(start_client(options, open_null(), out[1])),
			 128 + SIGPIPE);
}

static void a_full_disk_is_an_error(void **state)
{
	struct exec_options options = {.argv = ARGV("echo", "x")};

	(void)state;
	assert_int_equal(
		wait_for_client(start_client(options, open_null(), open("/dev/full", O_WRONLY))),
		EXIT_VMM_FAILED);
}

static void forwards_signals_and_kills_on_the_second(void **state)
{
	struct exec_options options = {
		SHELL("trap 'touch caught' INT; touch ready; while :; do sleep 0.01; done"),
		.interactive = true};
	pid_t client = start_client(options, open("/dev/zero", O_RDONLY), open_null());

	(void)state;
	EVENTUALLY(!access("home/ready", F_OK));
	kill(client, SIGHUP); /* ignored, as under nohup */
	kill(client, SIGINT);
	EVENTUALLY(!access("home/caught", F_OK));
	kill(client, SIGINT);
	assert_int_equal(wait_for_client(client), 128 + SIGKILL);
}

static bool is_raw(int terminal)
{
	struct termios modes;

	assert_int_equal(tcgetattr(terminal, &modes), 0);
	return !(modes.c_lflag & ICANON);
}

static void a_terminal_is_raw_resized_and_restored(void **state)
{
	struct exec_options options = {
		SHELL("trap 'stty size >new; mv new resized' WINCH; stty size >size; touch ready; "
		      "while :; do sleep 0.01; done"),
		.interactive = true, .tty = true};
	struct winsize size = {.ws_row = 31, .ws_col = 101};
	int master, slave;

	(void)state;
	assert_int_equal(openpty(&master, &slave, NULL, NULL, &size), 0);

	pid_t client = start_client(options, dup(slave), dup(slave));

	EVENTUALLY(!access("home/ready", F_OK) && is_raw(master));
	harness_assert_file("home/size", "31 101\n");
	size.ws_row = 50;
	assert_int_equal(ioctl(master, TIOCSWINSZ, &size), 0);
	EVENTUALLY(!access("home/resized", F_OK));
	harness_assert_file("home/resized", "50 101\n");
	assert_int_equal(write(master, "\003", 1), 1);
	assert_int_equal(wait_for_client(client), 128 + SIGINT);
	assert_false(is_raw(master));
	close(master);
	close(slave);
}

static void put_numbers(struct buf *out, uint16_t type, uint16_t tag_a, uint64_t a, uint16_t tag_b,
			uint64_t b)
{
	size_t begun = frame_begin(out, type);

	put_u64(out, tag_a, a);
	put_u64(out, tag_b, b);
	frame_end(out, begun);
}

static void put_started(struct buf *out)
{
	put_numbers(out, AGENT_STARTED, TAG_COMMAND, 1, TAG_PID, 2);
}

/* Runs against the script so far, and then clears it. */
static int run_scripted(struct scripted_peer *peer, struct err *err)
{
	struct exec_options options = {ARGV("true"), .capture = true, .timeout_ms = 10};
	struct exec_result result;
	int rc = exec_run(&peer->dialer, &options, &result, err);

	exec_result_free(&result);
	peer->script.len = 0;
	return rc;
}

static void nonsense_from_the_agent_is_an_error(void **state)
{
	struct scripted_peer peer;
	struct buf *script = &peer.script;
	struct err err;

	(void)state;
	scripted_peer_init(&peer);
	assert_int_equal(run_scripted(&peer, &err), -EPIPE);
	buf_printf(script, "HTTP/1.1 200 OK\r\n");
	assert_int_equal(run_scripted(&peer, &err), -EPROTO);
	put_numbers(script, AGENT_EXIT, TAG_OUTCOME, 0, TAG_EXIT_CODE, 0);
	assert_int_equal(run_scripted(&peer, &err), -EPROTO);
	put_started(script);
	put_numbers(script, AGENT_EXIT, TAG_OUTCOME, 9, TAG_EXIT_CODE, 0);
	assert_int_equal(run_scripted(&peer, &err), -EPROTO);
	put_started(script);
	put_numbers(script, AGENT_EXIT, TAG_OUTCOME, 0, TAG_EXIT_CODE, 256);
	assert_int_equal(run_scripted(&peer, &err), -EPROTO);
	put_started(script);
	frame_put(script, FRAME_OK, (struct slice){0});
	assert_int_equal(run_scripted(&peer, &err), -EPROTO);
	put_started(script);
	frame_put_error(script, ECANCELED, "the sandbox was rolled back");
	assert_int_equal(run_scripted(&peer, &err), -ECANCELED);
	assert_string_equal(err.text, "the sandbox was rolled back");
	scripted_peer_fini(&peer);
}

static void silence_from_the_agent_is_an_error(void **state)
{
	struct scripted_peer peer;
	struct err err;

	(void)state;
	scripted_peer_init(&peer);
	peer.stays = true;
	setenv("VMM_DEADLINE_SCALE", "0.001", 1);
	assert_int_equal(run_scripted(&peer, &err), -ETIMEDOUT);
	put_started(&peer.script);
	assert_int_equal(run_scripted(&peer, &err), -ETIMEDOUT);
	assert_int_equal(exec_signal(&peer.dialer, 1, SIGTERM, &err), -ETIMEDOUT);
	unsetenv("VMM_DEADLINE_SCALE");
	scripted_peer_fini(&peer);
}

static void a_slow_reader_does_not_trip_the_backstop(void **state)
{
	struct exec_options options = {ARGV("yes"), .timeout_ms = 500};
	SCOPED_BUF received = {0};
	int out[2];

	(void)state;
	assert_int_equal(pipe(out), 0);
	setenv("VMM_DEADLINE_SCALE", "0.04", 1); /* 2.4 s */

	pid_t client = start_client(options, open_null(), out[1]);

	unsetenv("VMM_DEADLINE_SCALE");
	sleep(4);
	assert_int_equal(fd_read_to_end(out[0], &received, GIB), 0);
	assert_int_equal(wait_for_client(client), EXIT_TIMED_OUT);
	close(out[0]);
}

static void a_scope_that_cannot_be_enforced_runs_nothing(void **state)
{
	const struct exec_options scoped[] = {
		{ARGV("touch", "../ran"), .no_net = true},
		{ARGV("touch", "../ran"), .writable = ARGV("..")},
	};
	struct exec_result result;
	struct err err;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(scoped); i++) {
		assert_int_equal(exec_run(&harness.dialer, &scoped[i], &result, &err), -ENOTSUP);
		harness_assert_contains(err.text, "cannot confine");
		exec_result_free(&result);
	}
	assert_int_equal(access("ran", F_OK), -1);
}

static void overruns_are_put_into_words(void **state)
{
	struct agent_overruns overruns = {.forks_refused = 3, .oom_kills = 2, .disk_full = true};
	struct exec_result result = {0};
	SCOPED_BUF fields = {0};

	(void)state;
	put_u64(&fields, TAG_OUTCOME, OUTCOME_EXITED);
	put_u64(&fields, TAG_EXIT_CODE, 1);
	agent_overruns_put(&fields, &overruns);

	struct fields in = fields_of(buf_slice(&fields));

	exec_result_read_exit(&result, &in);
	exec_result_explain(&result, 0, 0);
	assert_false(in.bad);
	assert_int_equal(result.forks_refused, 3);
	assert_int_equal(result.oom_kills, 2);
	harness_assert_contains(result.message, "ran out of memory");
	harness_assert_contains(result.message, "; the process limit was reached");
	harness_assert_contains(result.message, "; the sandbox's disk is full");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		AGENT_TEST(binary_data_round_trips),
		AGENT_TEST(never_waits_for_the_end_of_stdin),
		AGENT_TEST(stdin_flows_while_stdout_is_stalled),
		AGENT_TEST(a_closed_stdout_ends_even_a_stubborn_command),
		AGENT_TEST(a_full_disk_is_an_error),
		AGENT_TEST(forwards_signals_and_kills_on_the_second),
		AGENT_TEST(a_terminal_is_raw_resized_and_restored),
		cmocka_unit_test(nonsense_from_the_agent_is_an_error),
		cmocka_unit_test(silence_from_the_agent_is_an_error),
		AGENT_TEST(a_slow_reader_does_not_trip_the_backstop),
		AGENT_TEST(a_scope_that_cannot_be_enforced_runs_nothing),
		cmocka_unit_test(overruns_are_put_into_words),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
