/* The guest's ports: connecting, and sending the request. */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "tools/serve/lifecycle.h"
#include "tools/serve/proxy.h"
#include "tools/serve/router.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/protocol/control.h"

#define READ_BYTES (32 * KIB)
/* Our reply cannot start before the request has ended, so this much of the guest's may wait. */
#define MAX_EARLY_BYTES (256 * KIB)
/* How long the guest may take none of a request's body. */
#define STALL_MS 120000

void proxy_free(struct proxy *proxy)
{
	fd_close(&proxy->guest);
	buf_free(&proxy->received);
	buf_free(&proxy->headers);
	buf_free(&proxy->body);
	free(proxy);
}

static void release_proxy(struct exchange *exchange)
{
	proxy_free(exchange->state);
}

void proxy_fill(struct proxy *proxy)
{
	uint8_t *room = buf_reserve(&proxy->received, READ_BYTES);
	ssize_t len = room ? recv(proxy->guest, room, READ_BYTES, MSG_DONTWAIT) : 0;

	if (len > 0)
		proxy->received.len += (size_t)len;
	else if (!len || (errno != EAGAIN && errno != EINTR))
		proxy->has_ended = true;
}

/* A server that stops listening may still have an answer, so that is no failure. */
static int send_to_guest(struct exchange *exchange, struct slice bytes)
{
	struct proxy *proxy = exchange->state;

	for (size_t sent = 0; sent < bytes.len && !proxy->is_deaf;) {
		ssize_t len = send(proxy->guest, bytes.data + sent, bytes.len - sent,
				   MSG_DONTWAIT | MSG_NOSIGNAL);

		if (len >= 0 || errno != EAGAIN) {
			sent += len > 0 ? (size_t)len : 0;
			proxy->is_deaf = len < 0 && errno != EINTR;
			continue;
		}

		bool has_room = !proxy->has_ended && proxy->received.len < MAX_EARLY_BYTES;
		int ready =
			exchange_wait(exchange, proxy->guest, has_room ? POLLOUT | POLLIN : POLLOUT,
				      deadline_after_ms(STALL_MS));

		if (ready == -ETIMEDOUT)
			return refuse(exchange, 504,
				      "the server on port %u does not read the request",
				      exchange->guest_port);
		if (ready < 0)
			return refuse(exchange, 400, "the client has gone");
		if (ready & POLLIN)
			proxy_fill(proxy);
	}
	return 0;
}

/* One frame and no more: the port's own bytes follow it. */
static int await_dial(struct exchange *exchange, int guest)
{
	uint64_t deadline = deadline_after_ms(AGENT_SILENCE_MS);
	SCOPED_BUF storage = {0};
	struct frame frame;
	struct err ignored;
	int rc = exchange_wait(exchange, guest, POLLIN, deadline);

	if (rc < 0 || (rc = frame_receive(guest, &storage, MAX_HEAD_BYTES, &frame, deadline)))
		return rc;
	return frame.type == FRAME_OK ? 0 : frame_error(&frame, &ignored);
}

static int open_port(struct exchange *exchange, struct proxy *proxy)
{
	SCOPED_BUF request = {0};
	struct err err;

	if ((proxy->guest = hosted_dial(exchange->sandbox, &err)) < 0)
		return refuse_err(exchange, proxy->guest, &err);
	put_u64(&request, CONTROL_PORT, exchange->guest_port);

	int rc = frame_send(proxy->guest, CONTROL_DIAL, buf_slice(&request), 0);

	if (!rc)
		rc = await_dial(exchange, proxy->guest);
	/* The SDKs look for the words after "but". */
	return rc ? refuse(exchange, 502, "the sandbox is running but port is not open: %u (%s)",
			   exchange->guest_port, strerror(-rc))
		  : 0;
}

static int begin(struct exchange *exchange)
{
	struct proxy *proxy = malloc(sizeof(*proxy));
	SCOPED_BUF head = {0};

	if (!proxy)
		return -ENOMEM;
	*proxy = (struct proxy){.guest = -1, .tenant = exchange->tenant};
	exchange->state = proxy;
	exchange->release = release_proxy;

	int rc = proxy_put_head(exchange, proxy, &head) ?: open_port(exchange, proxy);

	return rc ?: send_to_guest(exchange, buf_slice(&head));
}

/* An empty piece is the end. */
static int receive(struct exchange *exchange, struct slice piece)
{
	const struct proxy *proxy = exchange->state;
	SCOPED_BUF chunk = {0};

	if (!proxy->is_chunked)
		return send_to_guest(exchange, piece);
	buf_printf(&chunk, "%zx\r\n", piece.len);
	buf_append(&chunk, piece.data, piece.len);
	buf_printf(&chunk, "\r\n");
	return chunk.failed ? -ENOMEM : send_to_guest(exchange, buf_slice(&chunk));
}

static int handle(struct exchange *exchange)
{
	return receive(exchange, slice_of_str("")) ?: proxy_reply(exchange);
}

const struct route proxy_routes[] = {
	{NULL, "*", .handle = handle, .credential = NEEDS_PORT_ACCESS, .begin = begin,
	 .receive = receive},
	{0},
};
