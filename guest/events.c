#include "guest/events.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"

/* Far enough to mean never, and near enough not to overflow a deadline. */
#define LONGEST_DELAY_MS (100ULL * 365 * 24 * 3600 * 1000)

int agent_watch_set(struct agent_events *events, struct agent_watch *watch, uint32_t wanted)
{
	if (watch->fd < 0 || watch->wanted == wanted)
		return 0;

	struct epoll_event event = {.events = wanted, .data.ptr = watch};
	int operation = !wanted ? EPOLL_CTL_DEL : watch->wanted ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (epoll_ctl(events->epoll_fd, operation, watch->fd, &event))
		return -errno;
	watch->wanted = wanted;
	for (int i = 0; !wanted && i < events->batch_count; i++)
		if (events->batch[i].data.ptr == watch)
			events->batch[i].data.ptr = NULL;
	return 0;
}

void agent_watch_close(struct agent_events *events, struct agent_watch *watch)
{
	/* Closing is not enough: a child that was just forked may still hold the file. */
	agent_watch_set(events, watch, 0);
	fd_close(&watch->fd);
}

void agent_timer_set(struct agent_events *events, struct agent_timer *timer, uint64_t deadline)
{
	struct agent_timer **link = &events->timers;

	if (timer->deadline) {
		while (*link != timer)
			link = &(*link)->next;
		*link = timer->next;
	}
	timer->deadline = deadline;
	if (!deadline)
		return;
	for (link = &events->timers; *link && (*link)->deadline <= deadline;)
		link = &(*link)->next;
	timer->next = *link;
	*link = timer;
}

void agent_timer_after(struct agent_events *events, struct agent_timer *timer, uint64_t ms)
{
	agent_timer_set(events, timer, monotonic_ns() + min_u64(ms, LONGEST_DELAY_MS) * NS_PER_MS);
}

void agent_child_watch(struct agent_events *events, struct agent_child *child, pid_t pid)
{
	child->pid = pid;
	child->next = events->children;
	events->children = child;
}

void agent_child_forget(struct agent_events *events, struct agent_child *child)
{
	for (struct agent_child **link = &events->children; *link; link = &(*link)->next) {
		if (*link == child) {
			*link = child->next;
			break;
		}
	}
	child->pid = 0;
}

void agent_unblock_signals(void)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

/* The only place that waits, so no status can go to the wrong owner. */
static void reap_children(struct agent_watch *watch, uint32_t ready)
{
	struct agent_events *events = CONTAINER_OF(watch, struct agent_events, deaths);
	struct signalfd_siginfo notice;
	int status;

	if (!(ready & EPOLLIN) || read(watch->fd, &notice, sizeof(notice)) < 0)
		return;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
		struct agent_child *child = events->children;

		while (child && child->pid != pid)
			child = child->next;
		/* A child that calls PTRACE_TRACEME reports its stops here too. */
		if (child && !WIFSTOPPED(status)) {
			agent_child_forget(events, child);
			child->exited(child, status);
		}
	}
	events->reaped(events);
}

int agent_events_init(struct agent_events *events, struct err *err)
{
	sigset_t signals;

	/* All zeros is the default action. libc's call would pass over the signals that it
	 * reserves. */
	for (int number = 1; number < NSIG; number++)
		syscall(SYS_rt_sigaction, number, (uint64_t[8]){0}, NULL, NSIG / 8);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	events->deaths.fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	events->deaths.ready = reap_children;
	sigaddset(&signals, SIGPIPE);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	events->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (events->deaths.fd < 0 || events->epoll_fd < 0 ||
	    agent_watch_set(events, &events->deaths, EPOLLIN))
		return err_sys(err, errno, "cannot make the event loop");
	return 0;
}

static void fire_timers(struct agent_events *events)
{
	for (struct agent_timer *timer; (timer = events->timers);) {
		if (timer->deadline != AGENT_SOON && timer->deadline > monotonic_ns())
			return;
		agent_timer_set(events, timer, 0);
		timer->fire(timer);
	}
}

void agent_events_run(struct agent_events *events)
{
	for (;;) {
		fire_timers(events);
		events->batch_count =
			epoll_wait(events->epoll_fd, events->batch, ARRAY_LEN(events->batch),
				   poll_timeout(events->timers ? events->timers->deadline : 0));
		for (int i = 0; i < events->batch_count; i++) {
			struct agent_watch *watch = events->batch[i].data.ptr;

			if (watch)
				watch->ready(watch, events->batch[i].events);
		}
		events->batch_count = 0;
	}
}
