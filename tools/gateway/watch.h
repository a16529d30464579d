/* Waiting for descriptors, with epoll. */
#pragma once

#include <sys/epoll.h>

#include "vmm/base/err.h"

struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
};

/* Adds it, or changes its events. Either way an edge-triggered one is looked at anew. */
MUST_CHECK int watch_set(int epoll, struct watch *watch, uint32_t events);
/* Runs those that are ready. One that has been closed meanwhile must still be valid memory. */
void watch_wait(int epoll, uint64_t deadline);
