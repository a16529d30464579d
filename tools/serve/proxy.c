/* Sending a request on. */
#include "tools/serve/proxy.h"

#include <poll.h>
#include <stdlib.h>

#include "vmm/base/deadline.h"

#define READ_BYTES (32 * KIB)
/* Our reply cannot start before the request has ended, so this much of theirs may wait. */
#define MAX_EARLY_BYTES (256 * KIB)
/* How long a guest may take none of a request's body. A host has time to say so itself. */
#define STALL_MS 120000
#define HOST_STALL_MS 150000

struct proxy *proxy_new(struct link next, unsigned forwards)
{
	struct proxy *proxy = malloc(sizeof(*proxy));

	if (proxy)
		*proxy = (struct proxy){.next = next, .forwards = forwards};
	else
		link_close(&next);
	return proxy;
}

void proxy_free(struct proxy *proxy)
{
	link_close(&proxy->next);
	buf_free(&proxy->received);
	buf_free(&proxy->headers);
	buf_free(&proxy->body);
	free(proxy);
}

static void release_proxy(struct exchange *exchange)
{
	proxy_free(exchange->state);
}

void proxy_attach(struct exchange *exchange, struct proxy *proxy)
{
	proxy->tenant = exchange->tenant;
	exchange->state = proxy;
	exchange->release = release_proxy;
}

void proxy_fill(struct proxy *proxy)
{
	uint8_t *room = buf_reserve(&proxy->received, READ_BYTES);
	ssize_t len = room ? link_receive(&proxy->next, room, READ_BYTES) : 0;

	if (len > 0)
		proxy->received.len += (size_t)len;
	else if (!len || (errno != EAGAIN && errno != EINTR))
		proxy->has_ended = true;
}

/* A server that stops listening may still have an answer, so that is no failure. */
int proxy_send(struct exchange *exchange, struct proxy *proxy, struct slice bytes)
{
	for (size_t sent = 0; sent < bytes.len && !proxy->is_deaf;) {
		ssize_t len = link_send(&proxy->next,
					(struct slice){bytes.data + sent, bytes.len - sent});

		if (len >= 0 || errno != EAGAIN) {
			sent += len > 0 ? (size_t)len : 0;
			proxy->is_deaf = len < 0 && errno != EINTR;
			continue;
		}

		bool has_room = !proxy->has_ended && proxy->received.len < MAX_EARLY_BYTES;
		int ready = exchange_wait(
			exchange, proxy->next.socket, has_room ? POLLOUT | POLLIN : POLLOUT,
			proxy->deadline
				?: deadline_after_ms(proxy->forwards ? HOST_STALL_MS : STALL_MS));

		if (ready < 0)
			return ready;
		if (ready & POLLIN)
			proxy_fill(proxy);
	}
	return 0;
}

static int send_or_refuse(struct exchange *exchange, struct slice bytes)
{
	struct proxy *proxy = exchange->state;
	int rc = proxy_send(exchange, proxy, bytes);

	if (rc != -ETIMEDOUT)
		return rc ? refuse(exchange, 400, "the client has gone") : 0;
	if (proxy->forwards)
		return refuse(exchange, 504, "the sandbox's host does not read the request");
	return refuse(exchange, 504, "the server on port %u does not read the request",
		      exchange->guest_port);
}

int proxy_begin(struct exchange *exchange, int (*open)(struct exchange *exchange))
{
	SCOPED_BUF head = {0};
	int rc = proxy_put_head(exchange, exchange->state, &head);

	if (!rc && open)
		rc = open(exchange);
	return rc ?: send_or_refuse(exchange, buf_slice(&head));
}

/* An empty piece is the end. */
int proxy_receive(struct exchange *exchange, struct slice piece)
{
	const struct proxy *proxy = exchange->state;
	SCOPED_BUF chunk = {0};

	if (!proxy->is_chunked)
		return send_or_refuse(exchange, piece);
	buf_printf(&chunk, "%zx\r\n", piece.len);
	buf_append(&chunk, piece.data, piece.len);
	buf_printf(&chunk, "\r\n");
	return chunk.failed ? -ENOMEM : send_or_refuse(exchange, buf_slice(&chunk));
}

int proxy_handle(struct exchange *exchange)
{
	return proxy_receive(exchange, slice_of_str("")) ?: proxy_reply(exchange);
}
