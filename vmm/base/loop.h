/*
 * The monitor's completion-based I/O loop.
 *
 * One thread, the I/O thread, creates the loop, submits operations and runs it. That thread
 * holds the loop's lock at all times except while it sleeps in loop_run_once, so the lock is
 * also what guards device state: a vCPU thread takes it to touch a register.
 *
 * It runs on io_uring, or on epoll where the host refuses that. Between loop_create and
 * loop_destroy it makes only these system calls, all from the I/O thread and its children:
 *
 *     both      futex, and clock_gettime where there is no vDSO
 *     io_uring  io_uring_enter, pwritev, and readv and writev for a tap that refuses RWF_NOWAIT
 *     epoll     epoll_ctl, epoll_wait (epoll_pwait on aarch64), read, write, readv, writev
 *               in its workers: preadv, pwritev, fdatasync, fallocate
 *               to start one: rt_sigprocmask, rt_sigaction, mmap, mprotect, clone3 (or clone, if
 *               that gives ENOSYS), set_robust_list, rseq, and brk for glibc's allocation
 *
 * loop_destroy adds close and munmap; and on epoll, madvise and exit in the workers.
 */
#pragma once

#include <pthread.h>
#include <sys/uio.h>

#include "vmm/base/err.h"

/* Threads for file I/O, started on demand. io_uring may add one for other descriptors. */
#define LOOP_MAX_WORKERS 4
/* A deadline that has always passed. */
#define LOOP_NO_SLEEP 1

struct io_uring;
struct loop;
struct loop_op;

/* `result` is what the system call would return, or a negative errno. It may be short. */
typedef void loop_done_fn(struct loop_op *op, int result);

enum loop_backend {
	LOOP_ON_IO_URING,
	LOOP_ON_EPOLL,
};

enum loop_op_kind {
	LOOP_READV,     /* file: fd, iov, iov_count, offset */
	LOOP_WRITEV,    /* file: fd, iov, iov_count, offset */
	LOOP_FDATASYNC, /* file: fd */
	LOOP_PUNCH,     /* file: fd, offset, len */
	LOOP_EVENT,     /* eventfd with no other reader: fd; waits for it, and resets it */
	LOOP_POLL,      /* anything: fd, events; the result is the events that are ready */
	LOOP_TIMER,     /* deadline, on monotonic_ns; the result is 0 */
	/*
	 * A non-blocking tap or packet socket: fd, iov, iov_count. These run in the order of their
	 * submission, and give -EAGAIN rather than wait.
	 */
	LOOP_READ_PACKET,
	LOOP_WRITE_PACKET,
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
	bool is_brief; /* a small write with none before it, which the I/O thread may make itself */
	uint64_t len, offset, deadline;
	loop_done_fn *done;

	/* The loop's own. Zero before the first submission. */
	bool busy; /* submitted and not yet completed; owners may read it */
	bool started, queued, cancelled;
	uint64_t counter;
	int result;
	struct loop_op *next, *next_started;
};

/* `entries` sizes the ring, and does not limit how many operations may be pending. */
MUST_CHECK int loop_create(struct loop **loop, unsigned entries, struct err *err);
/* With no fallback: -ENOSYS if this host does not offer the back end. */
MUST_CHECK int loop_create_on(struct loop **loop, enum loop_backend backend, unsigned entries,
			      struct err *err);
/* No operation may be pending. */
void loop_destroy(struct loop *loop);

/* "io_uring" or "epoll". */
const char *loop_backend_name(const struct loop *loop);
/* For tests of the ring's restrictions. NULL on epoll. */
struct io_uring *loop_ring(struct loop *loop);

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
