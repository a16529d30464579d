#include "vmm/keeper/receive.h"

#include <errno.h>
#include <sys/socket.h>

#include "vmm/base/fd.h"

ssize_t receive_with_fd(int socket, void *data, size_t len, int *passed)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control;
	struct iovec part = {data, len};
	struct msghdr message = {.msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};
	ssize_t n = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (n < 0)
		return errno == EINTR ? -EAGAIN : -errno;
	if (!message.msg_controllen || control.header.cmsg_type != SCM_RIGHTS)
		return n;
	/* The padding has room for a second one. */
	for (size_t at = CMSG_LEN(0); at < control.header.cmsg_len; at += sizeof(int)) {
		SCOPED_FD fd = -1;

		memcpy(&fd, control.space + at, sizeof(fd));
		if (*passed < 0)
			*passed = fd_take(&fd);
	}
	return n;
}
