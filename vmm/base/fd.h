/* Whole reads and writes on descriptors. All retry on EINTR and return a negative errno. */
#pragma once

#include <sys/types.h>

#include "vmm/base/buf.h"

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);

/* A descriptor that is closed when it goes out of scope. */
#define SCOPED_FD __attribute__((cleanup(fd_close))) int

/* Hands ownership of *fd to the caller. */
static inline int fd_take(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

/* Waits when a non-blocking descriptor is full. */
MUST_CHECK int fd_write_all(int fd, const void *data, size_t len);
MUST_CHECK int fd_pwrite_all(int fd, const void *data, size_t len, uint64_t offset);
/* -ENODATA if the file ends early. */
MUST_CHECK int fd_pread_all(int fd, void *data, size_t len, uint64_t offset);
/* Appends everything up to end of file; -EFBIG past `limit` bytes. */
MUST_CHECK int fd_read_to_end(int fd, struct buf *out, size_t limit);
MUST_CHECK int file_read(int dir, const char *path, struct buf *out, size_t limit);

/* Waits for poll `events` until `deadline` on monotonic_ns (0: for ever). 0 or -ETIMEDOUT. */
MUST_CHECK int fd_wait(int fd, short events, uint64_t deadline);
/* The timeout for poll or epoll_wait that ends at `deadline`. */
int poll_timeout(uint64_t deadline);

/* Adds one to an eventfd. */
void fd_signal(int event_fd);
/* Closes every descriptor above stderr except the `count` in `keep`, which may hold -1. */
void fd_close_others(const int *keep, size_t count);
/* Lets this process open as many as its hard limit allows. */
void fd_raise_limit(void);
/* Fills `data` from the kernel's generator. */
void random_bytes(void *data, size_t len);
