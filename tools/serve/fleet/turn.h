/* Lets one thread at a time go to the bucket. */
#pragma once

#include <pthread.h>

#include "vmm/base/err.h"

struct turn {
	pthread_mutex_t lock;
	uint64_t failed_ns;
	char *failure;
};

/*
 * Waits for the turn. If the holder fails meanwhile, this fails in the same words, and does not
 * take it: or a queue would wait for a bucket that is away once for each of its members.
 */
MUST_CHECK int turn_take(struct turn *turn, struct err *err);
/* Returns `rc`. */
MUST_CHECK int turn_end(struct turn *turn, int rc, const struct err *err);
