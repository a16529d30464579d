/*
 * The agent's single-threaded event loop: descriptors, timers and the deaths of children.
 * Each is a struct embedded in its owner. A callback may stop and free any of them.
 */
#pragma once

#include <sys/epoll.h>
#include <sys/types.h>

#include "vmm/base/err.h"

struct agent_watch {
	int fd;
	uint32_t wanted;
	void (*ready)(struct agent_watch *watch, uint32_t events);
};

struct agent_timer {
	uint64_t deadline; /* on monotonic_ns; 0 while it is stopped */
	void (*fire)(struct agent_timer *timer);
	struct agent_timer *next;
};

/* A deadline that means: once the events in hand have been dealt with. */
#define AGENT_SOON 1

struct agent_child {
	pid_t pid;
	void (*exited)(struct agent_child *child, int status);
	struct agent_child *next;
};

struct agent_events {
	int epoll_fd;
	struct agent_watch deaths;
	struct agent_timer *timers; /* earliest first */
	struct agent_child *children;
	void (*reaped)(struct agent_events *events); /* after any deaths, those of orphans too */
	int batch_count;
	struct epoll_event batch[16];
};

/* Blocks SIGCHLD and SIGPIPE, and gives every signal its default action. */
MUST_CHECK int agent_events_init(struct agent_events *events, struct err *err);
_Noreturn void agent_events_run(struct agent_events *events);

/* Asks for epoll events, or for none. Costs nothing when they are unchanged or the fd is -1. */
int agent_watch_set(struct agent_events *events, struct agent_watch *watch, uint32_t wanted);
void agent_watch_close(struct agent_events *events, struct agent_watch *watch);

/* Starts or moves the timer; a deadline of 0 stops it. */
void agent_timer_set(struct agent_events *events, struct agent_timer *timer, uint64_t deadline);
void agent_timer_after(struct agent_events *events, struct agent_timer *timer, uint64_t ms);

/* Every child is reaped. Those that are watched are also reported, once. */
void agent_child_watch(struct agent_events *events, struct agent_child *child, pid_t pid);
void agent_child_forget(struct agent_events *events, struct agent_child *child);
/* For a new child: undoes the loop's signal mask. */
void agent_unblock_signals(void);
