#pragma once

#include <pthread.h>

#include "vmm/base/util.h"

/* Small, because there is a thread for each connection. Only what is touched takes memory. */
#define THREAD_STACK_BYTES (512 * KIB)

/* Starts one that nobody joins. 0 or a negative errno. */
MUST_CHECK int thread_start(void *(*run)(void *), void *context);

/* For a wait that ends at a time on monotonic_ns. */
static inline struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

static inline void unlock_scoped(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

/* Holds a mutex to the end of the scope. */
#define SCOPED_LOCK(mutex)                                                                         \
	__attribute__((cleanup(unlock_scoped))) pthread_mutex_t *scoped_lock = (mutex);            \
	pthread_mutex_lock(scoped_lock)
