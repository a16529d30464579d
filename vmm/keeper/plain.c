/* A plain VM: no store, no agent, and the console on this process's terminal. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/process.h"
#include "vmm/keeper/keeper.h"
#include "vmm/keeper/spawn.h"

#define QUIT_KEY 0x1d /* Ctrl-] */
#define MESSAGE_MS 60000
#define MESSAGE_MAX_BYTES (4 * KIB)

struct session {
	struct monitor_process monitor;
	int input; /* the write end of the guest's serial input */
	int signals;
	bool on_terminal;
	struct buf typed; /* read from stdin, and not yet taken by the guest */
};

static int start(struct session *session, const struct plain_vm *vm, struct err *err)
{
	struct start_message start = {0};
	int input[2];
	int rc = monitor_spawn(&session->monitor, "boot", vm->waived, "", err);

	if (rc)
		return rc;
	if (pipe2(input, O_CLOEXEC | O_NONBLOCK))
		return err_sys(err, errno, "cannot create the console");
	session->input = input[1];
	start_add_boot(&start, &vm->boot);
	start_add_fd(&start, MONITOR_FD_CONSOLE_IN, input[0]);
	for (size_t i = 0; i < vm->disk_count; i++)
		start_add_fd(&start,
			     vm->disk[i].writable ? MONITOR_FD_DISK : MONITOR_FD_READ_ONLY_DISK,
			     vm->disk[i].fd);
	put_u64(&start.fields, MONITOR_HANDOVER_FDS, 0);
	rc = start_send(&start, &session->monitor, vm->cpus, vm->memory, err);
	fd_close(&input[0]);
	return rc;
}

/* Returns how many bytes it showed, or a negative errno. */
static int show_output(struct session *session, struct err *err)
{
	char text[4096];
	ssize_t n = read(session->monitor.console, text, sizeof(text));
	int rc = n > 0 ? fd_write_all(STDOUT_FILENO, text, (size_t)n) : 0;

	if (!n)
		fd_close(&session->monitor.console);
	return rc ? err_sys(err, rc, "cannot show the console") : n > 0 ? (int)n : 0;
}

/* Returns false when the user asks to quit. */
static bool pass_input(struct session *session)
{
	struct buf *typed = &session->typed;

	if (!typed->len) {
		ssize_t n = buf_reserve(typed, 4096) ? read(STDIN_FILENO, typed->data, 4096) : 0;

		if (!n || (n < 0 && errno != EINTR && errno != EAGAIN))
			fd_close(&session->input);
		typed->len = n > 0 ? (size_t)n : 0;
		if (session->on_terminal && typed->len && memchr(typed->data, QUIT_KEY, typed->len))
			return false;
	}

	ssize_t taken = typed->len ? write(session->input, typed->data, typed->len) : 0;

	if (taken > 0)
		buf_consume(typed, (size_t)taken);
	else if (taken < 0 && errno == EPIPE)
		fd_close(&session->input);
	return true;
}

/* Returns 1 once the guest has ended. */
static int read_message(struct session *session, enum guest_end *end, struct err *report)
{
	SCOPED_BUF storage = {0};
	struct frame frame;
	struct err ignored;
	int rc = frame_receive(session->monitor.channel, &storage, MESSAGE_MAX_BYTES, &frame,
			       deadline_after_ms(MESSAGE_MS));

	if (rc)
		return monitor_explain_loss(&session->monitor, rc, report);
	if (frame.type == FRAME_ERROR)
		return frame_error(&frame, report);
	if (frame.type != MONITOR_ENDED)
		return 0;
	*end = monitor_read_end(&frame, report);
	monitor_reap(&session->monitor);
	while (session->monitor.console >= 0 && show_output(session, &ignored) > 0)
		continue;
	return 1;
}

static int converse(struct session *session, enum guest_end *end, struct err *report)
{
	for (int rc = 0;;) {
		struct pollfd watch[] = {
			{session->monitor.console, POLLIN, 0},
			{session->monitor.channel, POLLIN, 0},
			{session->typed.len || session->input < 0 ? session->input : STDIN_FILENO,
			 session->typed.len ? POLLOUT : POLLIN, 0},
			{session->signals, POLLIN, 0},
		};

		if (poll(watch, ARRAY_LEN(watch), -1) < 0)
			continue;
		if (watch[0].revents && (rc = show_output(session, report)) < 0)
			return rc;
		if (watch[1].revents && (rc = read_message(session, end, report)))
			return rc < 0 ? rc : 0;
		if (watch[3].revents)
			return err_set(report, EINTR, "the VM was stopped by a signal");
		if (watch[2].revents && !pass_input(session)) {
			*end = GUEST_POWERED_OFF;
			err_format(report, 0, "the VM was switched off");
			return 0;
		}
	}
}

int keeper_run_plain(const struct plain_vm *vm, enum guest_end *end, struct err *report)
{
	struct session session = {.monitor = NO_MONITOR, .input = -1};
	struct termios cooked, raw;
	/* Caught, so that the terminal is put back. */
	sigset_t fatal = process_block_termination(SIG_BLOCK);

	signal(SIGPIPE, SIG_IGN);
	session.signals = signalfd(-1, &fatal, SFD_CLOEXEC);

	int rc = start(&session, vm, report);

	session.on_terminal = !rc && !tcgetattr(STDIN_FILENO, &cooked);
	if (session.on_terminal) {
		raw = cooked;
		cfmakeraw(&raw);
		tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	}
	if (!rc)
		rc = converse(&session, end, report);
	if (session.on_terminal)
		tcsetattr(STDIN_FILENO, TCSADRAIN, &cooked);
	monitor_reap(&session.monitor);
	fd_close(&session.monitor.console);
	fd_close(&session.input);
	fd_close(&session.signals);
	buf_free(&session.typed);
	return rc;
}
