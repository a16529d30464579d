/* Passing datagrams between a port of the guest and one server. */
#include <sys/socket.h>

#include "tools/gateway/gateway.h"

#define IDLE_MS 60000
#define DATAGRAMS_PER_TURN 32

static void note_failure(struct flow *flow, int error)
{
	if (error == ECONNREFUSED)
		wire_refuse(&flow->gateway->wire, &flow->opening);
}

static void server_ready(struct watch *watch, uint32_t events)
{
	static uint8_t payload[UINT16_MAX];
	struct flow *flow = CONTAINER_OF(watch, struct flow, server.watch);

	(void)events;
	for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
		ssize_t n = recv(watch->fd, payload, sizeof(payload), 0);

		if (n < 0) {
			note_failure(flow, errno);
			return;
		}
		flow->report.bytes_in += (size_t)n;
		flow_set_deadline(flow, IDLE_MS);
		wire_reply(&flow->gateway->wire, &flow->opening,
			   (struct slice){payload, (size_t)n});
	}
}

void udp_send(struct flow *flow, struct slice payload)
{
	if (flow->stage != FLOW_OPEN)
		return;
	flow_set_deadline(flow, IDLE_MS);
	if (send(flow->server.watch.fd, payload.data, payload.len, 0) < 0)
		note_failure(flow, errno);
	else
		flow->report.bytes_out += payload.len;
}

void udp_begin(struct flow *flow, int server)
{
	flow->server.watch = (struct watch){server, server_ready};

	int rc = watch_set(flow->gateway->epoll, &flow->server.watch, EPOLLIN);

	if (rc) {
		flow_fail(flow, NET_FAILED, strerror(-rc));
		return;
	}
	flow->stage = FLOW_OPEN;
	udp_send(flow, flow->opening.payload);
}
