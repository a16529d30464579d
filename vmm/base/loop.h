/*
 * The monitor's completion-based I/O loop.
 *
 * One thread, the I/O thread, creates the loop, submits operations and runs it. That thread
 * holds the loop's lock at all times except while it sleeps in loop_run_once, so the lock is
 * also what guards device state: a vCPU thread takes it to touch a register.
 */
#pragma once

#include <pthread.h>
#include <sys/uio.h>

#include "vmm/base/err.h"

struct loop;
struct loop_op;

/* `result` is what the system call would return, or a negative errno. It may be short. */
typedef void loop_done_fn(struct loop_op *op, int result);

enum loop_op_kind {
	LOOP_READV,     /* file: fd, iov, iov_count, offset */
	LOOP_WRITEV,    /* file: fd, iov, iov_count, offset */
	LOOP_FDATASYNC, /* file: fd */
	LOOP_PUNCH,     /* file: fd, offset, len */
	LOOP_RECV,      /* socket: fd, data, len; waits for data */
	LOOP_SEND,      /* socket: fd, data, len; waits for room; raises no SIGPIPE */
	LOOP_EVENT,     /* eventfd, non-blocking or not: fd; waits for it, and resets it */
	LOOP_POLL,      /* anything: fd, events; the result is the events that are ready */
};

/*
 * Embed one in its owner. From loop_submit until `done` is called, the operation, its buffers
 * and its descriptor must stay as they are.
 */
struct loop_op {
	enum loop_op_kind kind;
	int fd;
	const struct iovec *iov;
	unsigned iov_count;
	short events;
	void *data;
	uint64_t len, offset;
	loop_done_fn *done;

	/* The loop's own. Zero before the first submission. */
	bool busy; /* submitted and not yet completed; owners may read it */
	bool in_kernel, queued, cancelled;
	uint64_t counter;
	struct loop_op *next;
};

/* `entries` sizes the ring, and does not limit how many operations may be pending. */
MUST_CHECK int loop_create(struct loop **loop, unsigned entries, struct err *err);
/* No operation may be pending. */
void loop_destroy(struct loop *loop);

/* Never fails, and never calls `done` itself. */
void loop_submit(struct loop *loop, struct loop_op *op);
/* Hastens a pending operation. `done` still runs once: with -ECANCELED, or its real result. */
void loop_cancel(struct loop *loop, struct loop_op *op);

/*
 * Starts what was submitted, sleeps until something completes or until `deadline` on
 * monotonic_ns (0: for ever; a past time: no sleep), and runs the completions. Returns how many
 * ran, or -ETIMEDOUT if the deadline has passed and none did. Completions must not call it.
 */
int loop_run_once(struct loop *loop, uint64_t deadline);

/* For other threads. */
void loop_lock(struct loop *loop);
void loop_unlock(struct loop *loop);
/* Releases the lock until `condition` is signalled. */
void loop_wait(struct loop *loop, pthread_cond_t *condition);
