/* The threads that do file I/O for the loop on epoll. The functions are for the I/O thread. */
#pragma once

#include "vmm/base/loop.h"

struct loop_workers {
	int finished_fd; /* an eventfd, readable while there may be something to collect */
	unsigned count;
	pthread_t thread[LOOP_MAX_WORKERS];

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wanted;
	struct loop_op *first, **last, *finished;
	unsigned unfinished;
	bool stopping;
};

/* Starts no thread. */
MUST_CHECK int loop_workers_init(struct loop_workers *workers);
void loop_workers_fini(struct loop_workers *workers);

void loop_workers_submit(struct loop_workers *workers, struct loop_op *op);
/* Returns the list of operations that have ended, each with its `result`. */
struct loop_op *loop_workers_collect(struct loop_workers *workers);
