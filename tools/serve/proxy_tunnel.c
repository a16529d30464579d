/* A WebSocket, as plain bytes both ways. It ends when either side has, and has been heard out. */
#include <poll.h>

#include "tools/serve/proxy.h"
#include "tools/serve/tenant.h"

#define READ_BYTES (32 * KIB)

struct side {
	struct link link;
	struct buf *said; /* and not yet passed on */
	bool has_hung_up;
};

static bool may_retry(void)
{
	return errno == EAGAIN || errno == EINTR;
}

/* Moves what it can without waiting. False once there can be no more. */
static bool move_bytes(struct side *from, const struct side *to)
{
	struct buf *said = from->said;

	if (!said->len) {
		uint8_t *room = buf_reserve(said, READ_BYTES);
		ssize_t len = room ? link_receive(&from->link, room, READ_BYTES) : 0;

		if (len <= 0)
			return len && may_retry();
		said->len = (size_t)len;
	}

	ssize_t sent = link_send(&to->link, buf_slice(said));

	if (sent > 0)
		buf_consume(said, (size_t)sent);
	return sent >= 0 || may_retry();
}

static struct pollfd interest_in(const struct side *side, const struct side *other)
{
	short events = (short)((side->said->len ? 0 : POLLIN) | (other->said->len ? POLLOUT : 0));

	/* A hang-up is reported whatever we ask for, and its last bytes may have to wait. */
	return (struct pollfd){events || !side->has_hung_up ? side->link.socket : -1, events, 0};
}

void proxy_tunnel(void *state, int socket, struct slice early)
{
	struct proxy *proxy = state;
	SCOPED_BUF from_client = {0};
	struct side client = {{socket, NULL}, &from_client, false};
	struct side guest = {proxy->next, &proxy->received, false};

	/* The exchange has ended, but this still counts as an open request. */
	proxy->tenant->open_requests++;
	buf_append(&from_client, early.data, early.len);
	while (!from_client.failed && move_bytes(&guest, &client) && move_bytes(&client, &guest)) {
		struct pollfd watched[] = {interest_in(&client, &guest),
					   interest_in(&guest, &client)};

		/* A client that has gone must not wait on a guest that does not read. */
		watched[0].events |= from_client.len ? POLLRDHUP : 0;
		if ((poll(watched, ARRAY_LEN(watched), -1) < 0 && errno != EINTR) ||
		    (from_client.len && watched[0].revents & (POLLRDHUP | POLLHUP | POLLERR)))
			break;
		guest.has_hung_up |= watched[1].revents & (POLLHUP | POLLERR);
	}
	tenant_leave(proxy->tenant);
	proxy_free(proxy);
}
