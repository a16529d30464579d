#include "vmm/base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

void fd_close(int *fd)
{
	if (*fd >= 0) {
		int saved = errno;

		close(*fd);
		errno = saved;
	}
	*fd = -1;
}

int fd_write_all(int fd, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = write(fd, (const char *)data + done, len - done);

		if (n >= 0)
			done += (size_t)n;
		else if (errno != EINTR && (errno != EAGAIN || fd_wait(fd, POLLOUT, 0)))
			return -errno;
	}
	return 0;
}

int fd_pwrite_all(int fd, const void *data, size_t len, uint64_t offset)
{
	for (size_t done = 0; done < len;) {
		ssize_t n =
			pwrite(fd, (const char *)data + done, len - done, (off_t)(offset + done));

		if (n >= 0)
			done += (size_t)n;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

int fd_pread_all(int fd, void *data, size_t len, uint64_t offset)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = pread(fd, (char *)data + done, len - done, (off_t)(offset + done));

		if (n > 0)
			done += (size_t)n;
		else if (n == 0)
			return -ENODATA;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

int fd_read_to_end(int fd, struct buf *out, size_t limit)
{
	for (size_t start = out->len;;) {
		if (!buf_reserve(out, out->len < out->capacity ? 1 : 16 * KIB))
			return -ENOMEM;

		ssize_t n = read(fd, out->data + out->len, out->capacity - out->len);

		if (n == 0)
			return 0;
		if (n < 0 && errno != EINTR)
			return -errno;
		out->len += n > 0 ? (size_t)n : 0;
		if (out->len - start > limit)
			return -EFBIG;
	}
}

int file_read(int dir, const char *path, struct buf *out, size_t limit)
{
	SCOPED_FD fd = openat(dir, path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -errno : fd_read_to_end(fd, out, limit);
}

int poll_timeout(uint64_t deadline)
{
	if (!deadline)
		return -1;

	uint64_t now = monotonic_ns();

	return now >= deadline ? 0 : (int)min_u64((deadline - now) / NS_PER_MS + 1, INT_MAX);
}

int fd_wait(int fd, short events, uint64_t deadline)
{
	for (;;) {
		struct pollfd watch = {.fd = fd, .events = events};
		int ready = poll(&watch, 1, poll_timeout(deadline));

		if (ready > 0)
			return 0;
		if (ready < 0 && errno != EINTR)
			return -errno;
		if (deadline && monotonic_ns() >= deadline)
			return -ETIMEDOUT;
	}
}

void fd_signal(int event_fd)
{
	/* It fails only when the counter is full, and then the reader is due to wake anyway. */
	eventfd_write(event_fd, 1);
}

void fd_close_others(const int *keep, size_t count)
{
	for (int first = STDERR_FILENO + 1;;) {
		int kept = INT_MAX;

		for (size_t i = 0; i < count; i++)
			if (keep[i] >= first && keep[i] < kept)
				kept = keep[i];
		if (kept > first)
			syscall(SYS_close_range, first, kept - 1, 0);
		if (kept == INT_MAX)
			return;
		first = kept + 1;
	}
}

void fd_raise_limit(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur < limit.rlim_max) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

void random_bytes(void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = getrandom((char *)data + done, len - done, 0);

		if (n >= 0)
			done += (size_t)n;
		else if (errno != EINTR)
			abort(); /* going on would hand out predictable ids and seeds */
	}
}
