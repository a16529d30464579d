#include "guest/conn.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/stream.h"

/* Small, so that an ordinary request stays within pages that are already in use. */
#define FIRST_READ_BYTES 1024

static bool discard_frame(struct agent_conn *conn, const struct frame *frame)
{
	(void)conn;
	(void)frame;
	return true;
}

static const struct agent_conn_ops ownerless = {.frame = discard_frame};

void agent_conn_serve_soon(struct agent_conn *conn)
{
	agent_timer_set(conn->events, &conn->service, AGENT_SOON);
}

void agent_conn_finish(struct agent_conn *conn)
{
	conn->ops = &ownerless;
	conn->finishing = true;
	agent_conn_serve_soon(conn);
}

void agent_conn_fail(struct agent_conn *conn, int code, const char *message)
{
	frame_put_error(&conn->out, code, message);
	agent_conn_finish(conn);
}

void agent_conn_drop(struct agent_conn *conn)
{
	agent_conn_finish(conn);
	conn->dropped = true;
}

static void destroy(struct agent_conn *conn)
{
	if (conn->ops->lost)
		conn->ops->lost(conn);
	agent_timer_set(conn->events, &conn->service, 0);
	agent_watch_close(conn->events, &conn->watch);
	buf_free(&conn->in);
	buf_free(&conn->out);
	free(conn);
}

/* The framing is broken, so nothing more can be read. The owner sees a lost client. */
static void refuse_input(struct agent_conn *conn, int code)
{
	if (conn->ops->lost)
		conn->ops->lost(conn);
	agent_conn_fail(conn, code,
			code == -EMSGSIZE ? "the frame is larger than the agent's limit of 1 MiB"
					  : "the agent speaks only version 1 of the protocol");
}

static void offer_frames(struct agent_conn *conn)
{
	conn->paused = false;
	while (!conn->finishing && !conn->paused && conn->taken < conn->in.len) {
		struct slice rest = {conn->in.data + conn->taken, conn->in.len - conn->taken};
		struct frame frame;
		int size = frame_peek(rest, AGENT_MAX_PAYLOAD, &frame);

		if (size < 0)
			refuse_input(conn, size);
		if (size <= 0)
			break;
		conn->taken += (size_t)size;
		conn->paused = !conn->ops->frame(conn, &frame);
		if (conn->paused)
			conn->taken -= (size_t)size;
	}
	if (conn->finishing)
		conn->taken = conn->in.len;
	if (conn->input_ended && !conn->paused && conn->ops->input_ended)
		conn->ops->input_ended(conn);
}

static void send_output(struct agent_conn *conn)
{
	conn->dropped |= conn->out.failed;
	while (!conn->dropped && conn->sent < conn->out.len) {
		ssize_t n = send(conn->watch.fd, conn->out.data + conn->sent,
				 conn->out.len - conn->sent, MSG_NOSIGNAL);

		if (n < 0) {
			conn->dropped = errno != EAGAIN;
			return;
		}
		conn->sent += (size_t)n;
	}
	if (!conn->dropped)
		conn->sent = conn->out.len = 0;
}

static uint32_t wanted_events(const struct agent_conn *conn)
{
	/* While we do not read, only an edge can tell us that a half-close became a close. */
	uint32_t input = conn->paused || conn->input_ended ? EPOLLRDHUP | EPOLLET : EPOLLIN;

	return input | (conn->out.len ? EPOLLOUT : 0);
}

static void serve(struct agent_timer *timer)
{
	struct agent_conn *conn = CONTAINER_OF(timer, struct agent_conn, service);

	if (!conn->dropped)
		offer_frames(conn);
	send_output(conn);
	if (!conn->dropped && conn->ops->served)
		conn->ops->served(conn);
	if (!conn->dropped && conn->finishing && !conn->out.len)
		conn->dropped = !conn->expects_input || conn->input_ended ||
				shutdown(conn->watch.fd, SHUT_WR);
	if (conn->dropped || agent_watch_set(conn->events, &conn->watch, wanted_events(conn)))
		destroy(conn);
}

static void receive(struct agent_conn *conn)
{
	struct buf *in = &conn->in;
	size_t room = FIRST_READ_BYTES;

	buf_consume(in, conn->taken);
	conn->taken = 0;
	if (in->len >= FRAME_HEADER_BYTES)
		room += min_u64(load_le32(in->data), AGENT_CHUNK_BYTES);
	if (!buf_reserve(in, room)) {
		conn->dropped = true;
		return;
	}

	ssize_t n = recv(conn->watch.fd, in->data + in->len, in->capacity - in->len, 0);

	if (n > 0)
		in->len += (size_t)n;
	else if (n == 0)
		conn->input_ended = true;
	else if (errno != EAGAIN)
		conn->dropped = true;
}

static void socket_ready(struct agent_watch *watch, uint32_t events)
{
	struct agent_conn *conn = CONTAINER_OF(watch, struct agent_conn, watch);
	bool reading = watch->wanted & EPOLLIN;

	if (reading && events != EPOLLOUT)
		receive(conn);
	if ((conn->input_ended || (!reading && events != EPOLLOUT)) && agent_peer_gone(watch->fd))
		conn->dropped = true;
	agent_conn_serve_soon(conn);
}

void agent_conn_open(struct agent_events *events, int fd, const struct agent_conn_ops *ops,
		     void *owner)
{
	struct agent_conn *conn = malloc(sizeof(*conn));

	if (!conn) {
		close(fd);
		return;
	}
	*conn = (struct agent_conn){
		.ops = ops,
		.owner = owner,
		.events = events,
		.watch = {.fd = fd, .ready = socket_ready},
		.service = {.fire = serve},
	};
	agent_conn_serve_soon(conn);
}
