#include "vmm/keeper/spawn.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/jail/jail.h"
#include "vmm/keeper/keeper.h"
#include "vmm/kvm/host.h"
#include "vmm/monitor/monitor.h"

#define CHILD_STACK_BYTES (16 * KIB)
#define SEND_MS 60000

bool keeper_is_monitor(const char *program_name)
{
	return !strcmp(program_name, MONITOR_PROGRAM_NAME);
}

int keeper_become_monitor(char **argv)
{
	return monitor_main(argv);
}

struct child {
	const char *label;
	unsigned waived;
	char waived_text[12], unique_text[12];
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
	char *const argv[] = {MONITOR_PROGRAM_NAME, (char *)child->label, child->waived_text,
			      child->unique_text, NULL};
	char *const no_environment[] = {NULL};
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (!jail_prepare_exec(child->waived) && setsid() >= 0 &&
	    dup2(child->console, STDIN_FILENO) >= 0 && dup2(child->console, STDOUT_FILENO) >= 0 &&
	    dup2(child->console, STDERR_FILENO) >= 0 &&
	    dup2(child->channel, MONITOR_CHANNEL_FD) >= 0 &&
	    !fcntl(MONITOR_CHANNEL_FD, F_SETFD, 0) && !close_range(MONITOR_CHANNEL_FD + 1, ~0U, 0))
		execve("/proc/self/exe", argv, no_environment);
	child->error = errno;
	_exit(EXIT_VMM_FAILED);
}

/* Returns the child's id, or a negative errno. */
static pid_t clone_child(struct child *child, const char *cgroup, int *handle)
{
	/* As a local, it would have every page touched by the guard against stack clashes. */
	static char stack[CHILD_STACK_BYTES] __attribute__((aligned(16)));
	int flags = jail_clone_flags(child->waived) | CLONE_PIDFD | CLONE_VFORK;

	if (!cgroup[0]) {
		pid_t pid = clone(run_child, stack + sizeof(stack), flags | CLONE_VM | SIGCHLD,
				  child, handle);

		return pid < 0 ? -errno : pid;
	}

	/* Moving it there afterwards would take milliseconds. The C library has no clone3 to share
	 * memory with. */
	SCOPED_FD folder = open(cgroup, O_PATH | O_CLOEXEC);
	struct clone_args request = {
		.flags = (uint64_t)flags | CLONE_INTO_CGROUP,
		.pidfd = (uintptr_t)handle,
		.exit_signal = SIGCHLD,
		.cgroup = (uint64_t)folder,
	};
	long pid = folder < 0 ? -1 : syscall(SYS_clone3, &request, sizeof(request));

	if (!pid)
		run_child(child);
	return pid < 0 ? -errno : (pid_t)pid;
}

/* A host that could run no guest anyway should hear that, and not be sent to mend its jail. */
static int explain_refused_clone(int code, struct err *err)
{
	SCOPED_FD kvm = host_open_kvm(err);
	int rc = kvm < 0 ? kvm : host_check_virtualization(err);

	return rc ? rc : jail_explain_namespaces(code, err);
}

int monitor_spawn(struct monitor_process *monitor, const char *label, unsigned waived,
		  const char *cgroup, struct err *err)
{
	int channel[2], console[2];
	struct child child = {.label = label, .waived = waived};
	char statm[32];

	*monitor = NO_MONITOR;
	fd_raise_limit();
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel))
		return err_sys(err, errno, "cannot start the monitor");

	SCOPED_FD far_end = child.channel = channel[1];

	monitor->channel = channel[0];
	if (pipe2(console, O_CLOEXEC | O_NONBLOCK))
		return err_sys(err, errno, "cannot start the monitor");
	monitor->console = console[0];
	monitor->console_in = child.console = console[1];
	snprintf(child.waived_text, sizeof(child.waived_text), "%u", waived);
	snprintf(child.unique_text, sizeof(child.unique_text), "%d", getpid());

	pid_t pid = clone_child(&child, cgroup, &monitor->handle);

	if (pid < 0 && jail_clone_flags(waived))
		return explain_refused_clone(pid, err);
	monitor->pid = pid < 0 ? 0 : pid;
	if (pid < 0 || child.error)
		return err_sys(err, pid < 0 ? pid : child.error, "cannot start the monitor");
	snprintf(statm, sizeof(statm), "/proc/%d/statm", pid);
	monitor->memory_usage = open(statm, O_RDONLY | O_CLOEXEC);
	return 0;
}

void monitor_kill(struct monitor_process *monitor)
{
	if (monitor->pid)
		pidfd_send_signal(monitor->handle, SIGKILL, NULL, 0);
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
	fd_close(&monitor->handle);
	fd_close(&monitor->memory_usage);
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
	put_u64(&start->fields, MONITOR_CPU_BASELINE, boot->cpu_baseline);
	start_add_fd(start, MONITOR_FD_KERNEL, boot->kernel_fd);
	for (size_t i = 0; i < ARRAY_LEN(boot->initrd_fd); i++)
		start_add_fd(start, MONITOR_FD_INITRD, boot->initrd_fd[i]);
}

int start_send(struct start_message *start, struct monitor_process *monitor, uint64_t cpus,
	       uint64_t memory, struct err *err)
{
	SCOPED_FD kvm = host_open_kvm(err);
	/* Here, since it reads settings that the monitor cannot see. */
	int rc = kvm < 0 ? kvm : start->saved_here ? 0 : host_check_kvm(kvm, err);

	put_u64(&start->fields, MONITOR_SAVED_HERE, start->saved_here);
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
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS)
		return err_set(
			err, rc,
			"the monitor made a system call that its jail forbids, and was killed");
	if (WIFEXITED(status) && WEXITSTATUS(status) == 128 + SIGBUS)
		return err_set(err, rc,
			       "the monitor could not read a layer (SIGBUS; run: vmm gc --verify)");
	if (WIFSIGNALED(status))
		return err_set(err, rc, "the monitor was killed by SIG%s",
			       sigabbrev_np(WTERMSIG(status)));
	return err_set(err, rc, "the monitor exited with status %d", WEXITSTATUS(status));
}
