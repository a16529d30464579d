/* What lies between the loop's common part and its back ends. All of it is for the I/O thread. */
#pragma once

#include "vmm/base/loop.h"

struct loop_backend_ops {
	const char *name;
	/* These two return false when there is no room until after the next wait. */
	bool (*start)(struct loop *loop, struct loop_op *op);
	bool (*cancel)(struct loop *loop, struct loop_op *op);
	/* Without the lock. `deadline` is as for loop_run_once. It may return early. */
	void (*wait)(struct loop *loop, uint64_t deadline);
	/* Calls loop_complete for what has ended. */
	void (*reap)(struct loop *loop);
	/* Frees the loop's memory too. */
	void (*destroy)(struct loop *loop);
};

/* The first member of each back end. */
struct loop {
	const struct loop_backend_ops *ops;
	pthread_mutex_t lock;
	/* Operations and cancellations that the back end has yet to hear of, oldest first. */
	struct loop_op *first, **last;
	struct loop_op *timers;
	int completed; /* in this turn */
};

/* Each sets only `ops` in the common part. -ENOSYS if this host does not offer io_uring. */
MUST_CHECK int loop_uring_create(struct loop **loop, unsigned entries, struct err *err);
MUST_CHECK int loop_epoll_create(struct loop **loop, struct err *err);

void loop_complete(struct loop *loop, struct loop_op *op, int result);
bool loop_is_packet(const struct loop_op *op);
/* Carries out a packet operation at once, with a system call, and returns its result. */
int loop_move_packet(const struct loop_op *op);

/* Unordered lists of started operations. */
static inline void loop_list_add(struct loop_op **list, struct loop_op *op)
{
	op->next_started = *list;
	*list = op;
}

/* False if `op` is not there. */
static inline bool loop_list_remove(struct loop_op **list, struct loop_op *op)
{
	while (*list && *list != op)
		list = &(*list)->next_started;
	if (!*list)
		return false;
	*list = op->next_started;
	return true;
}
