/* The host's end of each stream. Nothing here touches the rings, so it goes on during a pause. */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "devices/vsock/stream.h"

#define EVENTS_PER_TURN 64

static bool watch(struct stream *stream, int operation)
{
	struct epoll_event event = {
		/* A socket reports room each time its peer reads, so ask only when that matters. */
		.events = EPOLLET | EPOLLIN | EPOLLRDHUP | (stream->backlog_len ? EPOLLOUT : 0),
		.data.ptr = stream,
	};

	return !epoll_ctl(stream->vsock->poll.fd, operation, stream->fd, &event);
}

static void end_input(struct stream *stream)
{
	stream->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_SEND;
	stream->readable = false;
}

static void end_output(struct stream *stream)
{
	stream->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
	stream->consumed += stream->backlog_len;
	stream->backlog_len = 0;
}

/* Returns how much of `data` is done with: sent, or dropped because nobody will read it. */
static uint32_t send_some(struct stream *stream, struct iov_list data)
{
	struct msghdr message = {.msg_iov = data.iov, .msg_iovlen = data.count};
	ssize_t sent = sendmsg(stream->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0 && errno == EAGAIN)
		return 0;
	if (sent < 0) {
		stream->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
		sent = data.len;
	}
	stream->consumed += (uint32_t)sent;
	return (uint32_t)sent;
}

/* Describes `len` bytes of the ring from `offset` on. The second part may be empty. */
static void backlog_parts(const struct stream *stream, uint32_t offset, uint32_t len,
			  struct iovec parts[2])
{
	uint32_t start = (stream->backlog_start + offset) % VSOCK_WINDOW_BYTES;
	size_t first = min_u64(len, VSOCK_WINDOW_BYTES - start);

	parts[0] = (struct iovec){stream->backlog + start, first};
	parts[1] = (struct iovec){stream->backlog, len - first};
}

static bool keep(struct stream *stream, struct iov_list data)
{
	bool was_empty = !stream->backlog_len;
	struct iovec parts[2];

	if (!stream->backlog)
		stream->backlog = malloc(VSOCK_WINDOW_BYTES);
	if (!stream->backlog || data.len > VSOCK_WINDOW_BYTES - stream->backlog_len)
		return false;
	if (was_empty)
		stream->backlog_start = 0;
	backlog_parts(stream, stream->backlog_len, data.len, parts);
	stream->backlog_len += data.len;
	return iov_take(&data, parts[0].iov_base, parts[0].iov_len) &&
	       iov_take(&data, parts[1].iov_base, parts[1].iov_len) &&
	       (!was_empty || watch(stream, EPOLL_CTL_MOD));
}

bool stream_write(struct stream *stream, struct iov_list data)
{
	if (!stream->backlog_len)
		iov_skip(&data, send_some(stream, data));
	return !data.len || keep(stream, data);
}

static void flush_backlog(struct stream *stream)
{
	struct iovec parts[2];

	backlog_parts(stream, 0, stream->backlog_len, parts);

	struct iov_list data = {parts, parts[1].iov_len ? 2 : 1, stream->backlog_len};
	uint32_t sent = send_some(stream, data);

	stream->backlog_start = (stream->backlog_start + sent) % VSOCK_WINDOW_BYTES;
	stream->backlog_len -= sent;
	if (stream->backlog_len)
		return;
	watch(stream, EPOLL_CTL_MOD); /* failure costs only needless wake-ups */
	if (stream->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND)
		shutdown(stream->fd, SHUT_WR);
}

uint32_t stream_read(struct stream *stream, struct iov_list into)
{
	struct msghdr message = {.msg_iov = into.iov, .msg_iovlen = into.count};
	ssize_t got = recvmsg(stream->fd, &message, MSG_DONTWAIT);

	if (got < 0 && errno == EAGAIN) {
		stream->readable = false;
		return 0;
	}
	if (got <= 0) {
		end_input(stream);
		return 0;
	}
	/* A short read has emptied the socket, and more bytes will bring a new edge. */
	stream->readable = got == into.len || stream->input_finite;
	return (uint32_t)got;
}

void stream_check_end(struct stream *stream)
{
	uint8_t byte;

	if (stream->readable && stream->input_finite &&
	    recv(stream->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) <= 0)
		end_input(stream);
}

bool stream_announce(struct stream *stream)
{
	const uint8_t byte = VSOCK_ACCEPTED;

	/* A peer that has already gone may still have left bytes for the guest. */
	return send(stream->fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1 || errno == EPIPE;
}

void stream_guest_shut(struct stream *stream, uint32_t flags)
{
	uint32_t added = flags & ~stream->guest_shutdown;

	stream->guest_shutdown |= flags;
	if (added & VIRTIO_VSOCK_SHUTDOWN_RCV) {
		shutdown(stream->fd, SHUT_RD);
		end_input(stream);
	}
	if (added & VIRTIO_VSOCK_SHUTDOWN_SEND && !stream->backlog_len)
		shutdown(stream->fd, SHUT_WR);
}

static void socket_changed(struct stream *stream, uint32_t events)
{
	if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
		stream->input_finite = true;
	if (events & ~EPOLLOUT && !(stream->host_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND))
		stream->readable = true;
	if (events & (EPOLLHUP | EPOLLERR))
		end_output(stream);
	else if (events & EPOLLOUT && stream->backlog_len)
		flush_backlog(stream);

	if (stream->state == STREAM_CONNECTING)
		stream_check_end(stream);
	if (stream->state == STREAM_LINGERING && !stream->backlog_len)
		stream_free(stream);
	else if (stream->state == STREAM_CONNECTING && stream->host_shutdown == VSOCK_SHUTDOWN_BOTH)
		stream_reset(stream); /* the peer gave up, and the guest may never answer */
	else
		stream_schedule(stream);
}

static void sockets_changed(struct loop_op *op, int result)
{
	struct vsock *vsock = CONTAINER_OF(op, struct vsock, poll);
	struct epoll_event events[EVENTS_PER_TURN];

	if (vsock->dev.closing)
		return;
	if (result < 0) {
		virtio_fail(&vsock->dev, "its sockets cannot be watched");
		return;
	}

	int count = epoll_wait(op->fd, events, EVENTS_PER_TURN, 0);

	for (int i = 0; i < count; i++)
		socket_changed(events[i].data.ptr, events[i].events);
	loop_submit(vsock->dev.env.loop, op);
	virtio_serve(&vsock->dev);
}

bool stream_attach(struct stream *stream, int fd)
{
	struct loop_op *poll = &stream->vsock->poll;

	stream->fd = fd;
	if (poll->fd < 0)
		*poll = (struct loop_op){.kind = LOOP_POLL,
					 .fd = epoll_create1(EPOLL_CLOEXEC),
					 .events = POLLIN,
					 .done = sockets_changed};
	if (poll->fd < 0)
		return false;
	if (!poll->busy)
		loop_submit(stream->vsock->dev.env.loop, poll);
	return watch(stream, EPOLL_CTL_ADD);
}

void vsock_hang_up(int fd)
{
	uint8_t unread[4096];

	/* Closed with bytes unread, a Unix socket would give its peer ECONNRESET and not the end.
	 */
	if (!shutdown(fd, SHUT_RDWR))
		while (recv(fd, unread, sizeof(unread), MSG_DONTWAIT) > 0)
			continue;
	fd_close(&fd);
}

void stream_detach(struct stream *stream)
{
	if (stream->fd < 0)
		return;
	/* Closing is not enough: whoever passed us the socket may still hold it. */
	epoll_ctl(stream->vsock->poll.fd, EPOLL_CTL_DEL, stream->fd, NULL);
	vsock_hang_up(fd_take(&stream->fd));
}
