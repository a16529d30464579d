/* The table of flows: their places, their timers and their ends. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "tools/gateway/gateway.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"

#define ANNOUNCE_AFTER_NS NS_PER_S

static void wake_by(struct gateway *gateway, uint64_t time)
{
	if (time && (!gateway->flows_due || time < gateway->flows_due))
		gateway->flows_due = time;
}

static bool has_room(const struct gateway *gateway, uint8_t protocol)
{
	size_t alike = 0;

	for (size_t i = 0; i < gateway->flow_count; i++)
		alike += gateway->flow[i]->opening.protocol == protocol;
	return alike < (protocol == PROTOCOL_TCP ? MAX_TCP_FLOWS : MAX_UDP_FLOWS);
}

struct flow *flows_add(struct gateway *gateway, const struct packet *opening)
{
	struct flow *flow = has_room(gateway, opening->protocol) ? calloc(1, sizeof(*flow)) : NULL;

	if (!flow)
		return NULL;
	buf_append(&flow->opening_bytes, opening->transport.data, opening->transport.len);
	flow->opening = *opening;
	flow->opening.transport = buf_slice(&flow->opening_bytes);
	if (flow->opening_bytes.failed || packet_read_transport(&flow->opening)) {
		buf_free(&flow->opening_bytes);
		free(flow);
		return NULL;
	}
	flow->gateway = gateway;
	flow->number = ++gateway->last_flow_number;
	flow->began_ns = monotonic_ns();
	flow->guest.watch.fd = flow->server.watch.fd = -1;
	gateway->flow[gateway->flow_count++] = flow;
	wake_by(gateway, flow->began_ns + ANNOUNCE_AFTER_NS);
	return flow;
}

static bool same_end(const struct endpoint *a, const struct endpoint *b)
{
	return a->port == b->port && address_equal(&a->address, &b->address);
}

struct flow *flows_find(const struct gateway *gateway, const struct packet *packet)
{
	for (size_t i = 0; i < gateway->flow_count; i++) {
		struct flow *flow = gateway->flow[i];

		if (same_end(&flow->opening.from, &packet->from) && flow->stage != FLOW_ENDED &&
		    same_end(&flow->opening.to, &packet->to) &&
		    flow->opening.protocol == packet->protocol)
			return flow;
	}
	return NULL;
}

struct flow *flows_find_number(const struct gateway *gateway, uint64_t number)
{
	for (size_t i = 0; i < gateway->flow_count; i++)
		if (gateway->flow[i]->number == number && gateway->flow[i]->stage != FLOW_ENDED)
			return gateway->flow[i];
	return NULL;
}

void flow_set_deadline(struct flow *flow, uint64_t ms)
{
	flow->deadline = ms ? deadline_after_ms(ms) : 0;
	wake_by(flow->gateway, flow->deadline);
}

static void report(struct flow *flow, enum net_event_kind kind)
{
	flow->report.kind = kind;
	flow->report.duration_us = (monotonic_ns() - flow->began_ns) / 1000;
	if (flow->inspector)
		flow->report.secrets_used = inspect_state(flow->inspector).secrets_used;
	if (!flow->is_dns) /* each of its lookups is */
		channel_report(flow->gateway, &flow->report);
}

void flow_conclude(struct flow *flow, enum flow_stage stage)
{
	if (flow->stage < FLOW_DRAINING)
		report(flow, NET_CONNECTION);
	flow->stage = stage;
	fd_close(&flow->server.watch.fd);
	if (stage == FLOW_ENDED) {
		fd_close(&flow->guest.watch.fd);
		flow->gateway->has_ended_flows = true;
	}
}

static void reset_on_close(int fd)
{
	if (fd >= 0)
		setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
			   sizeof(struct linger));
}

void flow_abort(struct flow *flow)
{
	bool guest_waits = flow->stage < FLOW_OPEN;

	reset_on_close(flow->guest.watch.fd);
	reset_on_close(flow->server.watch.fd);
	flow_conclude(flow, FLOW_ENDED);
	if (guest_waits)
		wire_refuse(&flow->gateway->wire, &flow->opening);
}

void flow_fail(struct flow *flow, enum net_verdict verdict, const char *reason)
{
	flow->report.verdict = verdict;
	snprintf(flow->report.reason, sizeof(flow->report.reason), "%s", reason);
	flow_abort(flow);
}

void flows_cut_all(struct gateway *gateway, const char *reason)
{
	for (size_t i = 0; i < gateway->flow_count; i++) {
		struct flow *flow = gateway->flow[i];

		if (flow->stage != FLOW_ENDED)
			flow_fail(flow, flow->stage == FLOW_OPEN ? NET_ALLOWED : NET_FAILED,
				  reason);
	}
}

static void run_timers(struct flow *flow, uint64_t now)
{
	uint64_t announce_at = flow->began_ns + ANNOUNCE_AFTER_NS;

	if (flow->deadline && now >= flow->deadline && flow->stage != FLOW_ENDED) {
		flow->deadline = 0;
		if (flow->opening.protocol == PROTOCOL_TCP)
			tcp_time_out(flow);
		else
			flow_conclude(flow, FLOW_ENDED);
	}
	wake_by(flow->gateway, flow->deadline);
	if (flow->was_announced || flow->stage > FLOW_OPEN)
		return;
	flow->was_announced = flow->stage == FLOW_OPEN && now >= announce_at;
	if (flow->was_announced)
		report(flow, NET_STILL_OPEN);
	else
		wake_by(flow->gateway, now < announce_at ? announce_at : now + ANNOUNCE_AFTER_NS);
}

static void free_ended(struct gateway *gateway)
{
	for (size_t i = gateway->flow_count; i--;) {
		struct flow *flow = gateway->flow[i];

		if (flow->stage != FLOW_ENDED)
			continue;
		gateway->flow[i] = gateway->flow[--gateway->flow_count];
		if (flow->inspector)
			inspect_destroy(flow->inspector);
		buf_free(&flow->opening_bytes);
		buf_free(&flow->guest.pending);
		buf_free(&flow->server.pending);
		free(flow);
	}
	gateway->has_ended_flows = false;
}

uint64_t flows_run_timers(struct gateway *gateway)
{
	uint64_t now = monotonic_ns();

	if (gateway->flows_due && now >= gateway->flows_due) {
		gateway->flows_due = 0;
		for (size_t i = 0; i < gateway->flow_count; i++)
			run_timers(gateway->flow[i], now);
	}
	if (gateway->has_ended_flows)
		free_ended(gateway);
	return gateway->flows_due;
}
