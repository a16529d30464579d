#include "tests/unit/agent_harness.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/server.h"
#include "vmm/base/fd.h"

struct harness harness;

static const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "socket"};

void harness_shell(const char *format, ...)
{
	char script[4096];
	va_list args;

	va_start(args, format);
	vsnprintf(stpcpy(script, "set -e; "), sizeof(script) - 16, format, args);
	va_end(args);
	if (system(script))
		fail_msg("failed: %s", script);
}

void harness_assert_text(const struct buf *bytes, const char *text)
{
	char *copy = strndup(bytes->len ? (const char *)bytes->data : "", bytes->len);

	assert_string_equal(copy, text);
	assert_int_equal(bytes->len, strlen(text));
	free(copy);
}

void harness_assert_file(const char *path, const char *content)
{
	SCOPED_BUF bytes = {0};

	assert_int_equal(file_read(AT_FDCWD, path, &bytes, MIB), 0);
	harness_assert_text(&bytes, content);
}

void harness_assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("'%s' lacks '%s'", text, part);
}

void harness_pause(uint64_t give_up, const char *condition)
{
	if (monotonic_ns() > give_up)
		fail_msg("never became true: %s", condition);
	usleep(2000);
}

size_t harness_count_descriptors(void)
{
	char path[64];
	size_t count = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", harness.agent);

	DIR *dir = opendir(path);

	assert_non_null(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static size_t signal_children(int signal)
{
	DIR *dir = opendir("/proc");
	size_t count = 0;

	assert_non_null(dir);
	for (struct dirent *entry; (entry = readdir(dir));) {
		SCOPED_BUF status = {0};
		char path[300];
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		snprintf(path, sizeof(path), "/proc/%d/status", pid);
		if (pid <= 0 || file_read(AT_FDCWD, path, &status, MIB))
			continue;
		buf_append(&status, "", 1);

		const char *parent = strstr((char *)status.data, "\nPPid:");

		if (parent && strtol(parent + strlen("\nPPid:"), NULL, 10) == harness.agent) {
			kill(pid, signal);
			count++;
		}
	}
	closedir(dir);
	return count;
}

size_t harness_count_children(void)
{
	return signal_children(0);
}

static int dial(void *context, struct err *err)
{
	SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	(void)context;
	if (connect(fd, (const struct sockaddr *)&address, sizeof(address)))
		return err_sys(err, errno, "cannot reach the agent");
	return fd_take(&fd);
}

/* Stands in for the real one, which would set this machine's clock and name. */
static int record_wake(void *context, struct fields *request, const struct agent_defaults *defaults,
		       struct err *err)
{
	SCOPED_FD fd = open("woken", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

	(void)context;
	(void)defaults;
	if (!has_field(request, TAG_HOSTNAME))
		return err_set(err, EINVAL, "no host name");
	dprintf(fd, "%s\n", get_str(request, TAG_HOSTNAME));
	return 0;
}

static _Noreturn void be_agent(int listener)
{
	char etc[PATH_MAX], hooks[PATH_MAX], home[PATH_MAX];
	struct agent_config config = {
		.listener = listener,
		.etc = realpath("etc", etc),
		.hooks = realpath("hooks", hooks),
		.scan_root = realpath("home", home),
		.hooks_deadline_ms = HARNESS_HOOKS_DEADLINE_MS,
		.wake = record_wake,
	};
	struct err err;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_CHILD_SUBREAPER, 1); /* orphans come to it, as they do to PID 1 */
	dup2(open("/dev/null", O_RDWR), STDIN_FILENO);
	signal(SIGINT, SIG_IGN); /* commands must not inherit this */
	agent_serve(&config, &err);
	_exit(err_report(&err));
}

int harness_enter_folder(void **state)
{
	(void)state;
	harness = (struct harness){.folder = "/tmp/vmm-agent-XXXXXX", .dialer.dial = dial};
	umask(022);
	return !mkdtemp(harness.folder) || chmod(harness.folder, 0755) || chdir(harness.folder);
}

int harness_start_agent(void **state)
{
	if (harness_enter_folder(state))
		return -1;
	harness.uid = geteuid() ? geteuid() : 1000;

	gid_t gid = geteuid() ? getegid() : 1000;

	harness_shell("mkdir etc hooks home; chown %u:%u home; "
		      "echo user:x:%u:%u::$PWD/home:/bin/sh >etc/passwd; "
		      "printf 'user:x:%u:\\nstaff:x:50:other,user\\n' >etc/group",
		      harness.uid, gid, harness.uid, gid, gid);

	SCOPED_FD listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (bind(listener, (const struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN))
		return -1;
	harness.agent = fork();
	if (!harness.agent)
		be_agent(listener);
	return harness.agent < 0;
}

int harness_stop(void **state)
{
	int status = SIGKILL;

	(void)state;
	if (harness.agent) {
		/* Stopped, it reaps nothing, so the count settles once every orphan has come to it.
		 */
		kill(harness.agent, SIGSTOP);
		for (size_t before = SIZE_MAX, now; (now = signal_children(SIGKILL)) != before;
		     before = now)
			usleep(10000);
		kill(harness.agent, SIGKILL);
		waitpid(harness.agent, &status, 0);
	}
	harness_shell("cd /; chmod -R u+rwX %s; rm -rf %s", harness.folder, harness.folder);
	return chdir("/") || status != SIGKILL; /* the agent must never exit by itself */
}

struct exec_result harness_run(struct exec_options options)
{
	struct exec_result result;
	struct err err;

	options.capture = true;
	if (exec_run(&harness.dialer, &options, &result, &err))
		fail_msg("%s", err.text);
	return result;
}

void harness_assert_output(struct exec_options options, const char *expected)
{
	struct exec_result result = harness_run(options);

	harness_assert_text(&result.err.bytes, "");
	harness_assert_text(&result.out.bytes, expected);
	assert_int_equal(exec_exit_status(&result), 0);
	exec_result_free(&result);
}

struct agent_stream harness_request(uint16_t type, struct buf *fields)
{
	struct agent_stream stream = {.fd = -1};
	struct err err;

	if (agent_call(&harness.dialer, type, fields, &stream, &err) ||
	    agent_stream_flush(&stream, &err))
		fail_msg("%s", err.text);
	buf_free(fields);
	return stream;
}

void harness_send(struct agent_stream *stream, uint16_t type, struct slice payload)
{
	assert_int_equal(frame_send(stream->fd, type, payload, 0), 0);
}

struct fields harness_expect(struct agent_stream *stream, uint16_t type)
{
	struct frame frame;
	struct err err;

	if (agent_stream_next(stream, &frame, &err))
		fail_msg("%s", err.text);
	assert_int_equal(frame.type, type);
	return (struct fields){.all = frame.payload};
}

void harness_expect_error(struct agent_stream *stream, int code)
{
	struct frame frame;
	struct err err;

	assert_int_equal(agent_stream_next(stream, &frame, &err), -code);
	agent_stream_close(stream);
}

static int dial_script(void *context, struct err *err)
{
	struct scripted_peer *peer = context;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return err_sys(err, errno, "cannot make a socket pair");
	fd_close(&peer->fd);
	peer->fd = ends[0];
	assert_int_equal(send(peer->fd, peer->script.data ? peer->script.data : (uint8_t *)"",
			      peer->script.len, MSG_DONTWAIT),
			 peer->script.len);
	if (!peer->stays)
		shutdown(peer->fd, SHUT_WR);
	return ends[1];
}

void scripted_peer_init(struct scripted_peer *peer)
{
	*peer = (struct scripted_peer){.dialer = {dial_script, peer}, .fd = -1};
}

void scripted_peer_fini(struct scripted_peer *peer)
{
	fd_close(&peer->fd);
	buf_free(&peer->script);
}
