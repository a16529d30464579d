/* Doing many small jobs on a few threads, since each mostly waits for the network. */
#pragma once

#include "vmm/base/err.h"

typedef int parallel_fn(void *context, size_t index, struct err *err);

/*
 * Runs `job` for each index below `count`, in rising order, on up to `threads` threads of which the
 * caller's is one. After a failure it starts no more, and returns the first.
 */
MUST_CHECK int parallel_each(size_t count, unsigned threads, parallel_fn *job, void *context,
			     struct err *err);
