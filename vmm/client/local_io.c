#include "vmm/client/local_io.h"

#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "guest/protocol.h"
#include "vmm/base/fd.h"

void local_terminal_make_raw(struct local_terminal *terminal)
{
	if (tcgetattr(STDIN_FILENO, &terminal->saved))
		return;

	struct termios raw = terminal->saved;

	cfmakeraw(&raw);
	terminal->raw = !tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

void local_terminal_restore(struct local_terminal *terminal)
{
	if (terminal->raw)
		tcsetattr(STDIN_FILENO, TCSANOW, &terminal->saved);
	terminal->raw = false;
}

void local_terminal_put_size(struct buf *fields)
{
	struct winsize size = {0};

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && ioctl(fd, TIOCGWINSZ, &size); fd++)
		continue;
	put_u64(fields, TAG_ROWS, size.ws_row);
	put_u64(fields, TAG_COLUMNS, size.ws_col);
}

static ssize_t write_once(struct local_output *output, struct slice data)
{
	struct pollfd room = {.fd = output->fd, .events = POLLOUT};

	if (output->method == OUTPUT_FILE)
		return write(output->fd, data.data, data.len);
	if (output->method == OUTPUT_NOWAIT) {
		struct iovec part = {(void *)data.data, data.len};
		ssize_t n = pwritev2(output->fd, &part, 1, -1, RWF_NOWAIT);

		if (n >= 0 || errno != EOPNOTSUPP)
			return n;
		output->method = OUTPUT_POLLED;
	}
	/* This is as much as poll promises room for. */
	return poll(&room, 1, 0) > 0 ? write(output->fd, data.data, min_u64(data.len, PIPE_BUF))
				     : 0;
}

ssize_t local_output_write(struct local_output *output, struct slice data)
{
	struct stat file;

	if (output->method == OUTPUT_UNKNOWN) {
		if (fstat(output->fd, &file))
			return -errno;
		output->method = S_ISREG(file.st_mode) || S_ISBLK(file.st_mode) ? OUTPUT_FILE
										: OUTPUT_NOWAIT;
	}

	ssize_t n = write_once(output, data);

	return n >= 0 ? n : errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

int local_signals_divert(struct local_signals *signals, struct err *err)
{
	static const int diverted[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGPIPE};
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_LEN(diverted); i++)
		sigaddset(&set, diverted[i]);
	signals->fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	if (signals->fd < 0)
		return err_sys(err, errno, "cannot watch for signals");
	sigprocmask(SIG_BLOCK, &set, &signals->saved_mask);
	return 0;
}

int local_signals_next(struct local_signals *signals)
{
	struct signalfd_siginfo notice;
	struct sigaction action;

	while (read(signals->fd, &notice, sizeof(notice)) == sizeof(notice)) {
		int number = (int)notice.ssi_signo;

		/* A blocked signal is queued even under nohup. */
		if (number != SIGPIPE && !sigaction(number, NULL, &action) &&
		    action.sa_handler != SIG_IGN)
			return number;
	}
	return 0;
}

void local_signals_restore(struct local_signals *signals)
{
	/* Those still queued were meant for the command. */
	while (local_signals_next(signals))
		continue;
	fd_close(&signals->fd);
	sigprocmask(SIG_SETMASK, &signals->saved_mask, NULL);
}
