/* The part of the loop that both back ends share: the backlog, timers and the lock. */
#include "vmm/base/loop_backend.h"

int loop_create_on(struct loop **out, enum loop_backend backend, unsigned entries, struct err *err)
{
	struct loop *loop;
	int rc = backend == LOOP_ON_IO_URING ? loop_uring_create(&loop, entries, err)
					     : loop_epoll_create(&loop, err);

	if (rc)
		return rc;
	loop->last = &loop->first;
	pthread_mutex_init(&loop->lock, NULL);
	loop_lock(loop);
	*out = loop;
	return 0;
}

int loop_create(struct loop **out, unsigned entries, struct err *err)
{
	int rc = loop_create_on(out, LOOP_ON_IO_URING, entries, err);

	return rc == -ENOSYS ? loop_create_on(out, LOOP_ON_EPOLL, entries, err) : rc;
}

void loop_destroy(struct loop *loop)
{
	loop_unlock(loop);
	pthread_mutex_destroy(&loop->lock);
	loop->ops->destroy(loop);
}

const char *loop_backend_name(const struct loop *loop)
{
	return loop->ops->name;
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
	op->started = op->cancelled = false;
	if (op->kind == LOOP_TIMER)
		loop_list_add(&loop->timers, op);
	else
		enqueue(loop, op);
}

void loop_cancel(struct loop *loop, struct loop_op *op)
{
	if (!op->busy || op->cancelled)
		return;
	op->cancelled = true;
	if (op->started || loop_list_remove(&loop->timers, op))
		enqueue(loop, op);
}

void loop_complete(struct loop *loop, struct loop_op *op, int result)
{
	if (op->queued) /* it finished before its cancellation was sent */
		dequeue(loop, op);
	op->busy = op->started = false;
	loop->completed++;
	op->done(op, result);
}

bool loop_is_packet(const struct loop_op *op)
{
	return op->kind == LOOP_READ_PACKET || op->kind == LOOP_WRITE_PACKET;
}

int loop_move_packet(const struct loop_op *op)
{
	ssize_t len = (op->kind == LOOP_READ_PACKET ? readv : writev)(op->fd, op->iov,
								      (int)op->iov_count);

	return len < 0 ? -errno : (int)len;
}

/* Hands the backlog to the back end, as far as it fits. */
static void start_backlog(struct loop *loop)
{
	for (struct loop_op *op; (op = loop->first);) {
		if (op->cancelled && !op->started) {
			loop_complete(loop, op, -ECANCELED);
			continue;
		}
		if (!(op->started ? loop->ops->cancel : loop->ops->start)(loop, op))
			return;
		dequeue(loop, op);
		op->started = true;
	}
}

static struct loop_op *earliest_timer(const struct loop *loop)
{
	struct loop_op *earliest = loop->timers;

	for (struct loop_op *op = earliest; op; op = op->next_started)
		if (op->deadline < earliest->deadline)
			earliest = op;
	return earliest;
}

static uint64_t wake_time(const struct loop *loop, uint64_t deadline)
{
	const struct loop_op *timer = earliest_timer(loop);

	if (loop->completed || loop->first)
		return LOOP_NO_SLEEP;
	if (timer && (!deadline || timer->deadline < deadline))
		return max_u64(timer->deadline, LOOP_NO_SLEEP);
	return deadline;
}

/* One a turn, so that a timer that keeps setting itself cannot starve the rest. */
static void expire_timer(struct loop *loop)
{
	struct loop_op *timer = earliest_timer(loop);

	if (timer && timer->deadline <= monotonic_ns()) {
		loop_list_remove(&loop->timers, timer);
		loop_complete(loop, timer, 0);
	}
}

int loop_run_once(struct loop *loop, uint64_t deadline)
{
	loop->completed = 0;
	start_backlog(loop);

	uint64_t wake = wake_time(loop, deadline);

	loop_unlock(loop);
	loop->ops->wait(loop, wake);
	loop_lock(loop);
	loop->ops->reap(loop);
	expire_timer(loop);
	if (!loop->completed && deadline && monotonic_ns() >= deadline)
		return -ETIMEDOUT;
	return loop->completed;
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
