#include "vmm/base/loop.h"

#include <fcntl.h>
#include <liburing.h>
#include <stdlib.h>

#include "vmm/base/fd.h"

struct loop {
	struct io_uring ring;
	pthread_mutex_t lock;
	/* Operations and cancellations that have no submission entry yet, oldest first. */
	struct loop_op *first, **last;
};

static int explain_refusal(int rc, struct err *err)
{
	SCOPED_BUF setting = {0};

	if (rc == -ENOMEM)
		return err_sys(err, rc, "cannot set up io_uring within RLIMIT_MEMLOCK (ulimit -l)");
	if (rc == -EINVAL)
		return err_set(err, rc,
			       "this kernel's io_uring is too old (use Linux 6.1 or later)");
	if (rc != -EPERM && rc != -ENOSYS && rc != -EACCES)
		return err_sys(err, rc, "cannot set up io_uring");
	if (!file_read(AT_FDCWD, "/proc/sys/kernel/io_uring_disabled", &setting, 16) &&
	    setting.len && setting.data[0] != '0')
		return err_set(err, rc,
			       "cannot use io_uring: kernel.io_uring_disabled is %c on this host "
			       "(run: sysctl kernel.io_uring_disabled=0)",
			       setting.data[0]);
	return err_set(err, rc,
		       "cannot use io_uring: the host refuses io_uring_setup (check the sysctl "
		       "kernel.io_uring_disabled, and a container's seccomp profile)");
}

int loop_create(struct loop **out, unsigned entries, struct err *err)
{
	/* Deferred task work: completions never interrupt this thread's other system calls. */
	const unsigned flags =
		IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_SUBMIT_ALL;
	struct loop *loop = calloc(1, sizeof(*loop));

	if (!loop)
		return err_sys(err, ENOMEM, "cannot set up the I/O loop");

	int rc = io_uring_queue_init(entries, &loop->ring, flags);

	if (rc) {
		free(loop);
		return explain_refusal(rc, err);
	}
	loop->last = &loop->first;
	pthread_mutex_init(&loop->lock, NULL);
	loop_lock(loop);
	*out = loop;
	return 0;
}

void loop_destroy(struct loop *loop)
{
	io_uring_queue_exit(&loop->ring);
	loop_unlock(loop);
	pthread_mutex_destroy(&loop->lock);
	free(loop);
}

static void enqueue(struct loop *loop, struct loop_op *op)
{
	op->queued = true;
	op->next = NULL;
	*loop->last = op;
	loop->last = &op->next;
}

static void dequeue(struct loop *loop, struct loop_op *op)
{
	struct loop_op **link = &loop->first;

	while (*link != op)
		link = &(*link)->next;
	*link = op->next;
	if (!*link)
		loop->last = link;
	op->queued = false;
}

void loop_submit(struct loop *loop, struct loop_op *op)
{
	op->busy = true;
	op->in_kernel = op->cancelled = false;
	enqueue(loop, op);
}

void loop_cancel(struct loop *loop, struct loop_op *op)
{
	if (!op->busy || op->cancelled)
		return;
	op->cancelled = true;
	if (op->in_kernel)
		enqueue(loop, op);
}

static void prepare(struct io_uring_sqe *sqe, struct loop_op *op)
{
	switch (op->kind) {
	case LOOP_READV:
		io_uring_prep_readv(sqe, op->fd, op->iov, op->iov_count, op->offset);
		break;
	case LOOP_WRITEV:
		io_uring_prep_writev(sqe, op->fd, op->iov, op->iov_count, op->offset);
		break;
	case LOOP_FDATASYNC:
		io_uring_prep_fsync(sqe, op->fd, IORING_FSYNC_DATASYNC);
		break;
	case LOOP_PUNCH:
		io_uring_prep_fallocate(sqe, op->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					(off_t)op->offset, (off_t)op->len);
		break;
	case LOOP_RECV:
		io_uring_prep_recv(sqe, op->fd, op->data, op->len, 0);
		break;
	case LOOP_SEND:
		io_uring_prep_send(sqe, op->fd, op->data, op->len, MSG_NOSIGNAL);
		break;
	case LOOP_EVENT:
		io_uring_prep_read(sqe, op->fd, &op->counter, sizeof(op->counter), 0);
		break;
	case LOOP_POLL:
		io_uring_prep_poll_add(sqe, op->fd, (unsigned short)op->events);
		break;
	}
	io_uring_sqe_set_data(sqe, op);
}

static void complete(struct loop *loop, struct loop_op *op, int result)
{
	if (op->queued) /* it finished before its cancellation was sent */
		dequeue(loop, op);
	op->busy = op->in_kernel = false;
	op->done(op, result);
}

/* Moves the backlog into the ring, as far as it fits. Returns how many completions ran. */
static int fill_ring(struct loop *loop)
{
	int completed = 0;

	for (struct loop_op *op; (op = loop->first);) {
		if (op->cancelled && !op->in_kernel) {
			complete(loop, op, -ECANCELED);
			completed++;
			continue;
		}

		struct io_uring_sqe *sqe = io_uring_get_sqe(&loop->ring);

		if (!sqe)
			break;
		dequeue(loop, op);
		if (op->in_kernel) {
			io_uring_prep_cancel(sqe, op, 0);
			io_uring_sqe_set_data(sqe, NULL);
		} else {
			prepare(sqe, op);
			op->in_kernel = true;
		}
	}
	return completed;
}

static void enter_kernel(struct loop *loop, bool may_sleep, uint64_t deadline)
{
	uint64_t now = deadline ? monotonic_ns() : 0;

	loop_unlock(loop);
	/* EINTR, EBUSY and ETIME all mean the same here: reap what there is, and come back. */
	if (!may_sleep || (deadline && now >= deadline)) {
		io_uring_submit_and_get_events(&loop->ring);
	} else if (deadline) {
		struct __kernel_timespec wait = {(long long)((deadline - now) / NS_PER_S),
						 (long long)((deadline - now) % NS_PER_S)};
		struct io_uring_cqe *cqe;

		io_uring_submit_and_wait_timeout(&loop->ring, &cqe, 1, &wait, NULL);
	} else {
		io_uring_submit_and_wait(&loop->ring, 1);
	}
	loop_lock(loop);
}

int loop_run_once(struct loop *loop, uint64_t deadline)
{
	int completed = fill_ring(loop);
	struct io_uring_cqe *cqe;

	enter_kernel(loop, !completed && !loop->first, deadline);
	while (io_uring_cq_ready(&loop->ring) && !io_uring_peek_cqe(&loop->ring, &cqe)) {
		struct loop_op *op = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&loop->ring, cqe);
		if (op) {
			complete(loop, op, result);
			completed++;
		}
	}
	return !completed && deadline && monotonic_ns() >= deadline ? -ETIMEDOUT : completed;
}

void loop_lock(struct loop *loop)
{
	pthread_mutex_lock(&loop->lock);
}

void loop_unlock(struct loop *loop)
{
	pthread_mutex_unlock(&loop->lock);
}

void loop_wait(struct loop *loop, pthread_cond_t *condition)
{
	pthread_cond_wait(condition, &loop->lock);
}
