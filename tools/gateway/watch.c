#include "tools/gateway/watch.h"

#include "vmm/base/fd.h"

#define BATCH 64

int watch_set(int epoll, struct watch *watch, uint32_t events)
{
	struct epoll_event event = {events, {.ptr = watch}};

	if (!epoll_ctl(epoll, EPOLL_CTL_ADD, watch->fd, &event))
		return 0;
	return errno == EEXIST && !epoll_ctl(epoll, EPOLL_CTL_MOD, watch->fd, &event) ? 0 : -errno;
}

void watch_wait(int epoll, uint64_t deadline)
{
	struct epoll_event events[BATCH];
	int count = epoll_wait(epoll, events, BATCH, poll_timeout(deadline));

	for (int i = 0; i < count; i++) {
		struct watch *watch = events[i].data.ptr;

		if (watch->fd >= 0)
			watch->ready(watch, events[i].events);
	}
}
