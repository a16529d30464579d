/* Opening a TCP flow. The guest's handshake ends only after the server's, so no refusal is late. */
#include <netinet/tcp.h>

#include "tools/gateway/gateway.h"
#include "tools/gateway/sockets.h"
#include "vmm/base/text.h"

#define DIAL_MS 10000
#define MEET_MS 30000
#define KEEPALIVE_IDLE_S 60

/* The two ends see only the gateway, so it must find out for them that the other has vanished. */
static int adopt(struct flow *flow, struct side *side, struct watch watch)
{
	side->watch = watch;
	socket_set(watch.fd, SOL_TCP, TCP_NODELAY, 1);
	socket_set(watch.fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	socket_set(watch.fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
	return watch_set(flow->gateway->epoll, &side->watch, SIDE_EVENTS);
}

static void note_events(struct side *side, uint32_t events)
{
	side->readable |= (events & ~EPOLLOUT) != 0;
	side->writable |= (events & ~(EPOLLIN | EPOLLPRI)) != 0;
	side->has_urgent |= (events & EPOLLPRI) != 0;
}

static void guest_ready(struct watch *watch, uint32_t events)
{
	struct flow *flow = CONTAINER_OF(watch, struct flow, guest.watch);

	note_events(&flow->guest, events);
	if (flow->stage == FLOW_MEETING) {
		flow->stage = FLOW_OPEN;
		flow_set_deadline(flow, 0);
	}
	/* What it sent before its reset still counts, so this comes first. */
	relay_advance(flow);
	if (events & EPOLLERR && flow->stage != FLOW_ENDED)
		flow_abort(flow);
}

static void meet_guest(struct flow *flow)
{
	int fd = wire_meet(&flow->opening);
	int rc = fd < 0 ? fd : adopt(flow, &flow->guest, (struct watch){fd, guest_ready});

	flow->stage = FLOW_MEETING;
	flow_set_deadline(flow, MEET_MS);
	if (rc)
		flow_fail(flow, NET_FAILED, strerror(-rc));
}

static void server_ready(struct watch *watch, uint32_t events)
{
	struct flow *flow = CONTAINER_OF(watch, struct flow, server.watch);
	int rc = flow->stage == FLOW_DIALLING && !(events & EPOLLOUT && !(events & EPOLLERR))
			 ? socket_error(watch->fd)
			 : 0;

	note_events(&flow->server, events);
	/* One that accepted and then reset may have said something first. */
	flow->was_reset |= rc == -ECONNRESET || rc == -EPIPE;
	if (rc && !flow->was_reset)
		flow_fail(flow, NET_FAILED, strerror(-rc));
	else if (flow->stage == FLOW_DIALLING)
		meet_guest(flow);
	else if (flow->stage == FLOW_OPEN)
		relay_advance(flow);
}

static bool admit_name(void *context, const char *name)
{
	struct flow *flow = context;

	text_copy(flow->subject.claimed.text, sizeof(flow->subject.claimed.text), name);
	return admit_still(flow);
}

void tcp_begin(struct flow *flow, int server)
{
	int rc = adopt(flow, &flow->server, (struct watch){server, server_ready});

	flow->stage = FLOW_DIALLING;
	flow_set_deadline(flow, DIAL_MS);
	/* Whatever allowed it: a later policy or the audit trail may need its name. */
	flow->inspector =
		inspect_create(flow->gateway->secrets, flow->opening.to.port, admit_name, flow);
	if (rc || !flow->inspector)
		flow_fail(flow, NET_FAILED, strerror(rc ? -rc : ENOMEM));
}

void tcp_begin_dns(struct flow *flow)
{
	flow->is_dns = true;
	meet_guest(flow);
}

void tcp_time_out(struct flow *flow)
{
	if (flow->stage == FLOW_OPEN && !flow->is_dns)
		relay_time_out(flow);
	else
		flow_fail(flow, NET_FAILED, strerror(ETIMEDOUT));
}
