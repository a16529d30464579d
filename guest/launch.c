#include "guest/launch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "guest/request.h"
#include "vmm/base/fd.h"

/* A process's start time is that of its fork. This bounds how wrong `ps` can be about it. */
#define SPARE_LIFETIME_NS (60 * NS_PER_S)
#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80

int agent_terminal_resize(int master, struct fields *request)
{
	uint64_t rows = get_u64_or(request, TAG_ROWS, 0);
	uint64_t columns = get_u64_or(request, TAG_COLUMNS, 0);
	struct winsize size = {
		.ws_row = rows ? (uint16_t)rows : DEFAULT_ROWS,
		.ws_col = columns ? (uint16_t)columns : DEFAULT_COLUMNS,
	};

	return ioctl(master, TIOCSWINSZ, &size) ? -errno : 0;
}

static int open_pipe(int *read_end, int *write_end, const int *agent_end)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return -errno;
	*read_end = ends[0];
	*write_end = ends[1];
	/* Opening /dev/stdout checks the pipe's own mode, and the command is not root. */
	return fchmod(ends[0], 0666) || fcntl(*agent_end, F_SETFL, O_NONBLOCK) ? -errno : 0;
}

static int open_pipes(struct agent_process *process, struct agent_program_fds *child)
{
	int rc = open_pipe(&child->in, &process->in, &process->in);

	if (!rc)
		rc = open_pipe(&process->out, &child->out, &process->out);
	return rc ? rc : open_pipe(&process->err, &child->err, &process->err);
}

static int open_terminal(struct fields *request, struct agent_process *process,
			 struct agent_program_fds *child)
{
	struct termios modes;

	process->out = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
	if (process->out < 0 || unlockpt(process->out))
		return -errno;
	process->terminal = ioctl(process->out, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (process->terminal < 0 || tcgetattr(process->terminal, &modes))
		return -errno;
	modes.c_iflag |= IUTF8;
	process->in = fcntl(process->out, F_DUPFD_CLOEXEC, 0);
	if (process->in < 0 || tcsetattr(process->terminal, TCSANOW, &modes))
		return -errno;
	child->in = child->out = child->err = process->terminal;
	return agent_terminal_resize(process->out, request);
}

static void close_process(struct agent_launcher *launcher, struct agent_process *process)
{
	fd_close(&process->in);
	fd_close(&process->out);
	fd_close(&process->err);
	fd_close(&process->status);
	fd_close(&process->terminal);
	agent_cgroup_retire(launcher->cgroups, &process->cgroup);
}

/* Without a request, the child waits for one. */
static int fork_program(struct agent_launcher *launcher, struct fields *request,
			struct agent_process *process)
{
	struct agent_program_fds child = {-1, -1, -1, -1};
	bool terminal = request && agent_flag(request, TAG_PTY);

	*process = (struct agent_process){0, AGENT_NO_CGROUP, -1, -1, -1, -1, -1};

	int rc = terminal ? open_terminal(request, process, &child) : open_pipes(process, &child);

	if (!rc)
		rc = open_pipe(&process->status, &child.status, &process->status);
	process->pid = rc ? rc : agent_cgroup_fork(launcher->cgroups, &process->cgroup);
	if (!process->pid && request)
		agent_program_run(&launcher->setup, child, request->all);
	if (!process->pid)
		agent_program_await(&launcher->setup, child);
	fd_close(&child.status);
	if (!terminal) {
		fd_close(&child.in);
		fd_close(&child.out);
		fd_close(&child.err);
	}
	if (process->pid > 0)
		return 0;
	close_process(launcher, process);
	return process->pid;
}

static void spare_died(struct agent_child *child, int status)
{
	struct agent_launcher *launcher = CONTAINER_OF(child, struct agent_launcher, spare_child);

	(void)status;
	close_process(launcher, &launcher->spare);
}

void agent_launcher_prepare(struct agent_launcher *launcher)
{
	if (launcher->spare_child.pid || launcher->cgroups->pids_max ||
	    fork_program(launcher, NULL, &launcher->spare))
		return;
	launcher->spare_born = monotonic_ns();
	launcher->spare_child.exited = spare_died;
	agent_child_watch(launcher->events, &launcher->spare_child, launcher->spare.pid);
	agent_unshare_hot_pages();
}

void agent_launcher_drop_spare(struct agent_launcher *launcher)
{
	struct agent_process *spare = &launcher->spare;

	if (!launcher->spare_child.pid)
		return;
	agent_child_forget(launcher->events, &launcher->spare_child);
	agent_cgroup_kill(&spare->cgroup, spare->pid);
	waitpid(spare->pid, NULL, 0); /* a zombie still holds its slot */
	close_process(launcher, spare);
}

int agent_launcher_limit(struct agent_launcher *launcher, uint64_t pids_max, struct err *err)
{
	if (!pids_max && !launcher->cgroups->pids_max)
		return 0;
	agent_launcher_drop_spare(launcher);
	return agent_cgroups_limit(launcher->cgroups, pids_max, err);
}

static bool use_spare(struct agent_launcher *launcher, struct slice request,
		      struct agent_process *process)
{
	struct agent_process *spare = &launcher->spare;

	if (!launcher->spare_child.pid || request.len > AGENT_SPARE_REQUEST_BYTES)
		return false;
	agent_child_forget(launcher->events, &launcher->spare_child);
	if (monotonic_ns() - launcher->spare_born < SPARE_LIFETIME_NS &&
	    write(spare->in, request.data, request.len) == (ssize_t)request.len) {
		*process = *spare;
		return true;
	}
	agent_cgroup_kill(&spare->cgroup, spare->pid);
	close_process(launcher, spare);
	return false;
}

static int launch(struct agent_launcher *launcher, struct slice request,
		  struct agent_process *process, struct err *err)
{
	struct fields in = fields_of(request);
	bool terminal = agent_flag(&in, TAG_PTY);

	if (terminal || !use_spare(launcher, request, process)) {
		int rc = fork_program(launcher, &in, process);

		if (rc == -EAGAIN && launcher->cgroups->pids_max)
			return err_set(
				err, rc,
				"cannot start the command: the sandbox's process limit of %" PRIu64
				" is reached (end a command, or raise --pids)",
				launcher->cgroups->pids_max);
		if (rc)
			return err_sys(err, rc, "cannot start a process in the sandbox");
	}
	if (!terminal && !agent_flag(&in, TAG_STDIN))
		fd_close(&process->in);
	return 0;
}

/* The environment travels with the request, because the spare may be older than it. */
int agent_launch(struct agent_launcher *launcher, struct slice request,
		 struct agent_process *process, struct err *err)
{
	SCOPED_BUF whole = {0};

	if (!launcher->environment.len)
		return launch(launcher, request, process, err);
	buf_append(&whole, launcher->environment.data, launcher->environment.len);
	buf_append(&whole, request.data, request.len);
	return whole.failed ? err_sys(err, ENOMEM, "cannot start the command")
			    : launch(launcher, buf_slice(&whole), process, err);
}
