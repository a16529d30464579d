/* The guest's ports. */
#include <poll.h>

#include "tools/serve/lifecycle.h"
#include "tools/serve/proxy.h"
#include "tools/serve/router.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/protocol/control.h"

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

static int open_port(struct exchange *exchange)
{
	struct proxy *proxy = exchange->state;
	SCOPED_BUF request = {0};
	struct err err;

	if ((proxy->next.socket = hosted_dial(exchange->sandbox, &err)) < 0)
		return refuse_err(exchange, proxy->next.socket, &err);
	put_u64(&request, CONTROL_PORT, exchange->guest_port);

	int rc = frame_send(proxy->next.socket, CONTROL_DIAL, buf_slice(&request), 0);

	if (!rc)
		rc = await_dial(exchange, proxy->next.socket);
	/* The SDKs look for the words after "but". */
	return rc ? refuse(exchange, 502, "the sandbox is running but port is not open: %u (%s)",
			   exchange->guest_port, strerror(-rc))
		  : 0;
}

static int begin(struct exchange *exchange)
{
	struct proxy *proxy = proxy_new((struct link){.socket = -1}, 0);

	if (!proxy)
		return -ENOMEM;
	proxy_attach(exchange, proxy);
	return proxy_begin(exchange, open_port);
}

const struct route proxy_routes[] = {
	{NULL, "*", .handle = proxy_handle, .credential = NEEDS_PORT_ACCESS, .begin = begin,
	 .receive = proxy_receive},
	{0},
};
