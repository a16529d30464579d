#include "vmm/keeper/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/keeper.h"
#include "vmm/kvm/host.h"
#include "vmm/monitor/monitor.h"

#define CHILD_STACK_BYTES (16 * KIB)
#define SEND_MS 60000

bool keeper_is_monitor(const char *program_name)
{
	return !strcmp(program_name, MONITOR_PROGRAM_NAME);
}

int keeper_become_monitor(void)
{
	return monitor_main();
}

struct child {
	const char *label;
	int channel, console;
	int error;
};

/*
 * Shares the keeper's memory until it execs. A fresh image, unlike a fork, holds none of the
 * user's environment and tells a guest that breaks in nothing about the keeper's addresses.
 */
static int run_child(void *argument)
{
	struct child *child = argument;
	char *const argv[] = {MONITOR_PROGRAM_NAME, (char *)child->label, NULL};
	char *const no_environment[] = {NULL};
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && setsid() >= 0 &&
	    dup2(child->console, STDIN_FILENO) >= 0 && dup2(child->console, STDOUT_FILENO) >= 0 &&
	    dup2(child->console, STDERR_FILENO) >= 0 &&
	    dup2(child->channel, MONITOR_CHANNEL_FD) >= 0 &&
	    !fcntl(MONITOR_CHANNEL_FD, F_SETFD, 0) && !close_range(MONITOR_CHANNEL_FD + 1, ~0U, 0))
		execve("/proc/self/exe", argv, no_environment);
	child->error = errno;
	_exit(EXIT_VMM_FAILED);
}

static void raise_file_limit(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur < limit.rlim_max) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int monitor_spawn(struct monitor_process *monitor, const char *label, struct err *err)
{
	char stack[CHILD_STACK_BYTES] __attribute__((aligned(16)));
	int channel[2] = {-1, -1}, console[2] = {-1, -1};
	struct child child = {.label = label};
	pid_t pid = -1;

	raise_file_limit();
	if (!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) &&
	    !pipe2(console, O_CLOEXEC | O_NONBLOCK)) {
		child.channel = channel[1];
		child.console = console[1];
		pid = clone(run_child, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD,
			    &child);
	}
	if (pid < 0)
		child.error = errno;
	fd_close(&channel[1]);
	*monitor = (struct monitor_process){pid < 0 ? 0 : pid, channel[0], console[0], console[1]};
	return child.error ? err_sys(err, child.error, "cannot start the monitor") : 0;
}

void monitor_kill(struct monitor_process *monitor)
{
	/* An unreaped child keeps its id, so this cannot hit another process. */
	if (monitor->pid)
		kill(monitor->pid, SIGKILL);
	fd_close(&monitor->channel);
	fd_close(&monitor->console_in);
}

int monitor_reap(struct monitor_process *monitor)
{
	int status = 0;

	monitor_kill(monitor);
	while (monitor->pid && waitpid(monitor->pid, &status, 0) < 0 && errno == EINTR)
		continue;
	monitor->pid = 0;
	return status;
}

void start_add_fd(struct start_message *start, uint16_t tag, int fd)
{
	if (fd >= 0) {
		put_u64(&start->fields, tag, start->fds.count);
		start->fds.fd[start->fds.count++] = fd;
	}
}

void start_add_boot(struct start_message *start, const struct boot_files *boot)
{
	put_str(&start->fields, MONITOR_KERNEL_NAME, boot->kernel_name);
	put_str(&start->fields, MONITOR_CMDLINE, boot->cmdline);
	start_add_fd(start, MONITOR_FD_KERNEL, boot->kernel_fd);
	for (size_t i = 0; i < ARRAY_LEN(boot->initrd_fd); i++)
		start_add_fd(start, MONITOR_FD_INITRD, boot->initrd_fd[i]);
}

int start_send(struct start_message *start, struct monitor_process *monitor, uint64_t cpus,
	       uint64_t memory, struct err *err)
{
	SCOPED_FD kvm = host_open_kvm(err);
	int rc = kvm < 0 ? kvm : 0;

	put_u64(&start->fields, MONITOR_CPUS, cpus);
	put_u64(&start->fields, MONITOR_MEMORY, memory);
	start_add_fd(start, MONITOR_FD_KVM, kvm);
	start_add_fd(start, MONITOR_FD_CONSOLE_OUT, monitor->console_in);
	if (!rc) {
		rc = start->fields.failed ? -ENOMEM
					  : frame_send_fds(monitor->channel, MONITOR_START,
							   buf_slice(&start->fields), &start->fds,
							   deadline_after_ms(SEND_MS));
		/* A monitor that has failed already has left its reason to be read. */
		rc = rc && rc != -EPIPE ? err_sys(err, rc, "cannot start the monitor") : 0;
	}
	fd_close(&monitor->console_in);
	buf_free(&start->fields);
	return rc;
}

enum guest_end monitor_read_end(const struct frame *frame, struct err *report)
{
	struct fields in = fields_of(frame->payload);
	enum guest_end end = (enum guest_end)get_u64_max(&in, MONITOR_END, GUEST_FAILED);

	err_format(report, 0, "%s", get_str_or(&in, ERROR_MESSAGE, "the guest ended"));
	return in.bad ? GUEST_FAILED : end;
}

int monitor_explain_loss(struct monitor_process *monitor, int rc, struct err *err)
{
	int status = monitor_reap(monitor);

	if (rc == -ETIMEDOUT)
		return err_set(err, rc, "the monitor stopped answering, and was killed");
	if (rc != -EPIPE)
		return err_sys(err, rc, "the monitor sent nonsense, and was killed");
	if (WIFSIGNALED(status))
		return err_set(err, rc, "the monitor was killed by SIG%s",
			       sigabbrev_np(WTERMSIG(status)));
	return err_set(err, rc, "the monitor exited with status %d", WEXITSTATUS(status));
}
