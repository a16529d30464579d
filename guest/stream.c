#include "guest/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include "vmm/base/fd.h"

#define FIRST_READ_BYTES 1024

bool agent_peer_gone(int socket)
{
	return send(socket, "", 0, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno != EAGAIN;
}

int agent_stream_silent(struct err *err)
{
	return err_set(err, ETIMEDOUT, "the sandbox's agent does not answer (see `vmm logs`)");
}

int agent_stream_garbled(struct err *err)
{
	return err_set(err, EPROTO, "the agent protocol was broken by a malformed or stray frame");
}

static int connection_lost(struct err *err)
{
	return err_set(err, EPIPE, "the connection to the sandbox was lost");
}

void agent_stream_close(struct agent_stream *stream)
{
	fd_close(&stream->fd);
	buf_free(&stream->in);
	buf_free(&stream->out);
}

static uint64_t silence_deadline(const struct agent_stream *stream)
{
	return stream->silence_ms ? monotonic_ns() + stream->silence_ms * NS_PER_MS : 0;
}

int agent_stream_fill(struct agent_stream *stream, struct err *err)
{
	struct buf *in = &stream->in;

	buf_consume(in, stream->taken);
	stream->taken = 0;
	if (!buf_reserve(in, in->len ? AGENT_CHUNK_BYTES : FIRST_READ_BYTES))
		return err_sys(err, ENOMEM, "cannot receive a frame");

	ssize_t n = recv(stream->fd, in->data + in->len, in->capacity - in->len, MSG_DONTWAIT);

	if (n > 0)
		in->len += (size_t)n;
	else if (n == 0 || (errno != EAGAIN && errno != EINTR))
		return connection_lost(err);
	return 0;
}

int agent_stream_take(struct agent_stream *stream, struct frame *frame, struct err *err)
{
	if (stream->taken == stream->in.len)
		return 0;

	struct slice rest = {stream->in.data + stream->taken, stream->in.len - stream->taken};
	int size = frame_peek(rest, AGENT_MAX_PAYLOAD, frame);

	if (size < 0)
		return agent_stream_garbled(err);
	stream->taken += (size_t)size;
	return size > 0;
}

int agent_stream_next(struct agent_stream *stream, struct frame *frame, struct err *err)
{
	uint64_t deadline = 0;
	int rc;

	while (!(rc = agent_stream_take(stream, frame, err))) {
		/* One deadline for the whole frame, so that a trickle of bytes cannot hold us. */
		deadline = deadline ? deadline : silence_deadline(stream);
		if (fd_wait(stream->fd, POLLIN, deadline))
			return agent_stream_silent(err);
		rc = agent_stream_fill(stream, err);
		if (rc)
			return rc;
	}
	if (rc < 0)
		return rc;
	return frame->type == FRAME_ERROR ? frame_error(frame, err) : 0;
}

/* The peer stopped taking our frames. It may have said why. */
static int read_refusal(struct agent_stream *stream, struct err *err)
{
	struct frame frame;
	int rc = agent_stream_next(stream, &frame, err);

	return rc ? rc : agent_stream_garbled(err);
}

int agent_stream_flush(struct agent_stream *stream, struct err *err)
{
	uint64_t deadline = silence_deadline(stream);
	struct buf *out = &stream->out;
	char byte;

	if (out->failed)
		return err_sys(err, ENOMEM, "cannot build a frame");
	for (size_t sent = 0; sent < out->len;) {
		if (stream->peer_listens &&
		    recv(stream->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0)
			return read_refusal(stream, err);

		ssize_t n = send(stream->fd, out->data + sent, out->len - sent,
				 MSG_NOSIGNAL | MSG_DONTWAIT);

		if (n >= 0)
			sent += (size_t)n;
		else if (errno != EAGAIN && errno != EINTR)
			return read_refusal(stream, err);
		else if (fd_wait(stream->fd, POLLOUT | (stream->peer_listens ? POLLIN : 0),
				 deadline))
			return agent_stream_silent(err);
	}
	out->len = 0;
	return 0;
}

int agent_stream_pace(struct agent_stream *stream, struct err *err)
{
	if (stream->out.len < AGENT_CHUNK_BYTES && !stream->out.failed)
		return 0;
	return agent_stream_flush(stream, err);
}

int agent_stream_expect_ok(struct agent_stream *stream, struct frame *frame, struct err *err)
{
	int rc = agent_stream_flush(stream, err);

	if (!rc)
		rc = agent_stream_next(stream, frame, err);
	return rc || frame->type == FRAME_OK ? rc : agent_stream_garbled(err);
}
