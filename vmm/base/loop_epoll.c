/*
 * The loop on epoll, for hosts without io_uring. A descriptor is armed for one report, on behalf
 * of all the operations that wait for it, so its owner may close it once they have completed.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/loop_backend.h"
#include "vmm/base/loop_workers.h"

#define REPORTS_PER_TURN 16

struct epoll_loop {
	struct loop loop;
	int fd;
	struct loop_op *waiting; /* a handful: one or two for each device */
	struct loop_op *finished;
	struct loop_workers workers;
	int report_count;
	struct epoll_event reports[REPORTS_PER_TURN];
};

static struct epoll_loop *epoll_of(struct loop *loop)
{
	return CONTAINER_OF(loop, struct epoll_loop, loop);
}

/* poll and epoll number their events alike. */
static uint32_t awaited_events(const struct loop_op *op)
{
	return (op->kind == LOOP_EVENT ? POLLIN : (unsigned short)op->events) | POLLERR | POLLHUP;
}

static void finish(struct epoll_loop *epoll, struct loop_op *op, int result)
{
	op->result = result;
	loop_list_add(&epoll->finished, op);
}

static int take_event(struct loop_op *op)
{
	ssize_t got = read(op->fd, &op->counter, sizeof(op->counter));

	return got < 0 ? -errno : (int)got;
}

/* Ends the operations on `fd` that wait for one of `events`, or all of them with an `error`. */
static void wake(struct epoll_loop *epoll, int fd, uint32_t events, int error)
{
	for (struct loop_op **link = &epoll->waiting, *op; (op = *link);) {
		int result = error ? error : (int)(events & awaited_events(op));

		if (op->fd != fd || !result) {
			link = &op->next_started;
			continue;
		}
		*link = op->next_started;
		finish(epoll, op, !error && op->kind == LOOP_EVENT ? take_event(op) : result);
	}
}

/* Returns whether anything waits for `fd`. */
static bool arm(struct epoll_loop *epoll, int fd)
{
	struct epoll_event wanted = {.data.fd = fd};

	for (const struct loop_op *op = epoll->waiting; op; op = op->next_started)
		if (op->fd == fd)
			wanted.events |= awaited_events(op) | EPOLLONESHOT;
	if (!wanted.events)
		return false;
	if (!epoll_ctl(epoll->fd, EPOLL_CTL_MOD, fd, &wanted) ||
	    (errno == ENOENT && !epoll_ctl(epoll->fd, EPOLL_CTL_ADD, fd, &wanted)))
		return true;
	/* epoll refuses the files that poll calls always ready. */
	wake(epoll, fd, POLLIN | POLLOUT, errno == EPERM ? 0 : -errno);
	return true;
}

static bool start(struct loop *loop, struct loop_op *op)
{
	struct epoll_loop *epoll = epoll_of(loop);

	if (op->kind == LOOP_EVENT || op->kind == LOOP_POLL) {
		loop_list_add(&epoll->waiting, op);
		arm(epoll, op->fd);
	} else if (loop_is_packet(op)) {
		finish(epoll, op, loop_move_packet(op));
	} else {
		loop_workers_submit(&epoll->workers, op);
	}
	return true;
}

/* File I/O is left to run to its end. */
static bool cancel(struct loop *loop, struct loop_op *op)
{
	struct epoll_loop *epoll = epoll_of(loop);

	if (loop_list_remove(&epoll->waiting, op)) {
		finish(epoll, op, -ECANCELED);
		if (!arm(epoll, op->fd))
			epoll_ctl(epoll->fd, EPOLL_CTL_DEL, op->fd, NULL);
	}
	return true;
}

static void wait_for_reports(struct loop *loop, uint64_t deadline)
{
	struct epoll_loop *epoll = epoll_of(loop);

	epoll->report_count = epoll_wait(epoll->fd, epoll->reports, REPORTS_PER_TURN,
					 epoll->finished ? 0 : poll_timeout(deadline));
}

static void reap(struct loop *loop)
{
	struct epoll_loop *epoll = epoll_of(loop);

	/* All reports are used up before any completion can close or reuse a descriptor. */
	for (int i = 0; i < epoll->report_count; i++) {
		int fd = epoll->reports[i].data.fd;

		if (fd != epoll->workers.finished_fd) {
			wake(epoll, fd, epoll->reports[i].events, 0);
			arm(epoll, fd);
			continue;
		}
		for (struct loop_op *op = loop_workers_collect(&epoll->workers), *next; op;
		     op = next) {
			next = op->next_started;
			loop_list_add(&epoll->finished, op);
		}
	}
	for (struct loop_op *op; (op = epoll->finished);) {
		epoll->finished = op->next_started;
		loop_complete(loop, op, op->result);
	}
}

static void destroy(struct loop *loop)
{
	struct epoll_loop *epoll = epoll_of(loop);

	loop_workers_fini(&epoll->workers);
	fd_close(&epoll->fd);
	free(epoll);
}

static const struct loop_backend_ops epoll_ops = {
	.name = "epoll",
	.start = start,
	.cancel = cancel,
	.wait = wait_for_reports,
	.reap = reap,
	.destroy = destroy,
};

static int open_descriptors(struct epoll_loop *epoll)
{
	int rc = loop_workers_init(&epoll->workers);
	struct epoll_event finished = {.events = EPOLLIN, .data.fd = epoll->workers.finished_fd};

	epoll->fd = rc ? -1 : epoll_create1(EPOLL_CLOEXEC);
	if (!rc &&
	    (epoll->fd < 0 || epoll_ctl(epoll->fd, EPOLL_CTL_ADD, finished.data.fd, &finished)))
		return -errno;
	return rc;
}

int loop_epoll_create(struct loop **out, struct err *err)
{
	struct epoll_loop *epoll = calloc(1, sizeof(*epoll));

	if (!epoll)
		return err_sys(err, ENOMEM, "cannot set up the I/O loop");

	int rc = open_descriptors(epoll);

	if (rc) {
		destroy(&epoll->loop);
		return err_sys(err, rc, "cannot set up epoll");
	}
	epoll->loop.ops = &epoll_ops;
	*out = &epoll->loop;
	return 0;
}
