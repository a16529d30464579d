/* The loop on io_uring. Seccomp does not see ring operations, so the ring has its own allowlist. */
#include <fcntl.h>
#include <liburing.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/loop_backend.h"

/* A write that takes this long has had to wait, and so the next ones go to the workers. */
#define SLOW_WRITE_NS NS_PER_MS
#define SLOW_SPELL_NS (5 * NS_PER_S)

struct uring_loop {
	struct loop loop;
	struct io_uring ring;
	struct loop_op *own_write; /* that this thread makes itself, in this turn */
	uint64_t slow_until_ns;
};

static struct uring_loop *uring_of(struct loop *loop)
{
	return CONTAINER_OF(loop, struct uring_loop, loop);
}

static struct io_uring *ring_of(struct loop *loop)
{
	return &uring_of(loop)->ring;
}

/* On ext4 the ring hands every buffered write to a worker, which costs more than a small write. */
static bool keep_write(struct uring_loop *uring, struct loop_op *op)
{
	if (op->kind != LOOP_WRITEV || !op->is_brief || uring->own_write ||
	    monotonic_ns() < uring->slow_until_ns)
		return false;
	uring->own_write = op;
	return true;
}

static void make_own_write(struct uring_loop *uring)
{
	struct loop_op *op = uring->own_write;
	uint64_t began = monotonic_ns();
	ssize_t written = pwritev(op->fd, op->iov, (int)op->iov_count, (off_t)op->offset);

	op->result = written < 0 ? -errno : (int)written;
	if (monotonic_ns() - began > SLOW_WRITE_NS)
		uring->slow_until_ns = monotonic_ns() + SLOW_SPELL_NS;
}

static bool start(struct loop *loop, struct loop_op *op)
{
	if (keep_write(uring_of(loop), op))
		return true;

	struct io_uring_sqe *sqe = io_uring_get_sqe(ring_of(loop));

	if (!sqe)
		return false;
	switch (op->kind) {
	case LOOP_READV:
		io_uring_prep_readv(sqe, op->fd, op->iov, op->iov_count, op->offset);
		break;
	case LOOP_WRITEV:
		io_uring_prep_writev(sqe, op->fd, op->iov, op->iov_count, op->offset);
		break;
	case LOOP_READ_PACKET:
		io_uring_prep_readv2(sqe, op->fd, op->iov, op->iov_count, 0, RWF_NOWAIT);
		break;
	case LOOP_WRITE_PACKET:
		io_uring_prep_writev2(sqe, op->fd, op->iov, op->iov_count, 0, RWF_NOWAIT);
		break;
	case LOOP_FDATASYNC:
		io_uring_prep_fsync(sqe, op->fd, IORING_FSYNC_DATASYNC);
		break;
	case LOOP_PUNCH:
		io_uring_prep_fallocate(sqe, op->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					(off_t)op->offset, (off_t)op->len);
		break;
	case LOOP_EVENT:
		io_uring_prep_read(sqe, op->fd, &op->counter, sizeof(op->counter), 0);
		break;
	default:
		io_uring_prep_poll_add(sqe, op->fd, (unsigned short)op->events);
	}
	io_uring_sqe_set_data(sqe, op);
	return true;
}

static bool cancel(struct loop *loop, struct loop_op *op)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring_of(loop));

	if (!sqe)
		return false;
	io_uring_prep_cancel(sqe, op, 0);
	io_uring_sqe_set_data(sqe, NULL);
	return true;
}

/* EINTR, EBUSY and ETIME all mean the same here: reap what there is, and come back. */
static void enter_kernel(struct loop *loop, uint64_t deadline)
{
	if (uring_of(loop)->own_write) {
		make_own_write(uring_of(loop));
		deadline = LOOP_NO_SLEEP;
	}

	uint64_t now = deadline > LOOP_NO_SLEEP ? monotonic_ns() : LOOP_NO_SLEEP;

	if (!deadline) {
		io_uring_submit_and_wait(ring_of(loop), 1);
	} else if (now >= deadline) {
		io_uring_submit_and_get_events(ring_of(loop));
	} else {
		struct __kernel_timespec wait = {(long long)((deadline - now) / NS_PER_S),
						 (long long)((deadline - now) % NS_PER_S)};
		struct io_uring_cqe *cqe;

		io_uring_submit_and_wait_timeout(ring_of(loop), &cqe, 1, &wait, NULL);
	}
}

static void reap(struct loop *loop)
{
	struct io_uring *ring = ring_of(loop);
	struct loop_op *own_write = uring_of(loop)->own_write;
	struct io_uring_cqe *cqe;

	uring_of(loop)->own_write = NULL;
	if (own_write)
		loop_complete(loop, own_write, own_write->result);
	while (io_uring_cq_ready(ring) && !io_uring_peek_cqe(ring, &cqe)) {
		struct loop_op *op = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(ring, cqe);
		/* An older kernel's tap refuses RWF_NOWAIT, and without it the ring would wait. */
		if (op && result == -EOPNOTSUPP && loop_is_packet(op))
			result = loop_move_packet(op);
		if (op)
			loop_complete(loop, op, result);
	}
}

static void destroy(struct loop *loop)
{
	io_uring_queue_exit(ring_of(loop));
	free(loop);
}

static const struct loop_backend_ops uring_ops = {
	.name = "io_uring",
	.start = start,
	.cancel = cancel,
	.wait = enter_kernel,
	.reap = reap,
	.destroy = destroy,
};

struct io_uring *loop_ring(struct loop *loop)
{
	return loop->ops == &uring_ops ? ring_of(loop) : NULL;
}

/* The shared liburing 2.3 does not export its wrappers for restricting and enabling. */
static bool ring_register(struct io_uring *ring, unsigned what, const void *list, unsigned count)
{
	return syscall(SYS_io_uring_register, ring->ring_fd, what, list, count) >= 0;
}

static int restrict_and_enable(struct io_uring *ring, struct err *err)
{
	static const struct io_uring_restriction allowed[] = {
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FSYNC},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FALLOCATE},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READ},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_POLL_ADD},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_ASYNC_CANCEL},
		{.opcode = IORING_RESTRICTION_SQE_FLAGS_ALLOWED, .sqe_flags = 0},
		/*
		 * Recent kernels allow every register operation unless the list names one. This
		 * one can only fail once the ring is enabled.
		 */
		{.opcode = IORING_RESTRICTION_REGISTER_OP,
		 .register_op = IORING_REGISTER_ENABLE_RINGS},
	};
	/* For files, and for the rest, which is polled and needs none; but 0 means "no change". */
	unsigned workers[2] = {LOOP_MAX_WORKERS, 1};

	if (!ring_register(ring, IORING_REGISTER_IOWQ_MAX_WORKERS, workers, ARRAY_LEN(workers)) ||
	    !ring_register(ring, IORING_REGISTER_RESTRICTIONS, allowed, ARRAY_LEN(allowed)) ||
	    !ring_register(ring, IORING_REGISTER_ENABLE_RINGS, NULL, 0))
		return err_set(err, EPERM, "cannot restrict io_uring: %s", strerror(errno));
	return 0;
}

static int explain_refusal(int rc, struct err *err)
{
	if (rc == -ENOMEM)
		return err_sys(err, rc, "cannot set up io_uring within RLIMIT_MEMLOCK (ulimit -l)");
	/* A sysctl, a seccomp profile, a security module, or a kernel before 6.1. */
	if (rc == -EPERM || rc == -ENOSYS || rc == -EACCES || rc == -EINVAL)
		return err_set(err, ENOSYS, "this host does not offer io_uring");
	return err_sys(err, rc, "cannot set up io_uring");
}

int loop_uring_create(struct loop **out, unsigned entries, struct err *err)
{
	/* Deferred task work: completions never interrupt this thread's other system calls. */
	const unsigned flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
			       IORING_SETUP_SUBMIT_ALL | IORING_SETUP_R_DISABLED;
	struct uring_loop *uring = calloc(1, sizeof(*uring));

	if (!uring)
		return err_sys(err, ENOMEM, "cannot set up the I/O loop");

	int rc = io_uring_queue_init(entries, &uring->ring, flags);

	if (rc) {
		free(uring);
		return explain_refusal(rc, err);
	}
	rc = restrict_and_enable(&uring->ring, err);
	if (rc) {
		destroy(&uring->loop);
		return rc;
	}
	uring->loop.ops = &uring_ops;
	*out = &uring->loop;
	return 0;
}
