/* What the files of the jailed gateway share. It has one thread. */
#pragma once

#include "tools/gateway/inspect.h"
#include "tools/gateway/judge.h"
#include "tools/gateway/upstream.h"
#include "tools/gateway/wire.h"

#define MAX_TCP_FLOWS 1024
#define MAX_UDP_FLOWS 256
#define MAX_LOOKUPS 64
#define TOO_MANY_LOOKUPS "too many lookups are under way"
#define CHUNK_BYTES (64 * KIB)

struct rate {
	uint64_t spent_until_ns;
};

/* Takes one of `per_second` tokens, of which up to `burst` can be saved up. */
static inline bool rate_allows(struct rate *rate, uint64_t per_second, uint64_t burst)
{
	uint64_t now = monotonic_ns(), step = NS_PER_S / per_second;
	uint64_t until = max_u64(rate->spent_until_ns, now) + step;

	if (until > now + burst * step)
		return false;
	rate->spent_until_ns = until;
	return true;
}

enum flow_stage {
	FLOW_ASKING,
	FLOW_RESOLVING, /* the name behind a stand-in */
	FLOW_DIALLING,
	FLOW_MEETING, /* the server has accepted, and the guest is being told */
	FLOW_OPEN,
	FLOW_DRAINING, /* it is over but for some bytes that the guest should still get */
	FLOW_ENDED,    /* it is freed once no event can name it */
};

#define SIDE_EVENTS (EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLET)

/* One socket of a TCP flow, and the bytes that wait to be written to it. */
struct side {
	struct watch watch;
	struct buf pending;
	bool readable, writable, has_urgent;
	bool at_end;  /* it has sent its last */
	bool is_shut; /* it takes no more */
};

/* A TCP connection, or the datagrams between two ports. */
struct flow {
	struct gateway *gateway;
	uint64_t number;
	enum flow_stage stage;
	uint64_t began_ns, deadline;
	struct packet opening;
	struct buf opening_bytes;
	struct subject subject;
	struct net_event report;
	bool was_announced;
	uint16_t resolving_type;

	struct side guest, server;
	struct inspector *inspector;
	bool is_dns;          /* the gateway itself is its server */
	bool awaits_greeting; /* the guest's bytes are held until the server speaks */
	bool was_reset;       /* by the server */
	unsigned lookups;     /* that it waits for, if is_dns */
};

struct gateway {
	int epoll, routes, pipe[2];
	struct steward_ends steward;
	struct wire wire;
	struct upstream *upstream;
	struct secrets *secrets;
	struct net_policy policy;

	struct watch keeper, answers;
	struct buf to_keeper;
	bool keeper_has_gone;
	struct rate refusals, lookup_rate;
	uint64_t unreported, unreported_due;

	struct flow *flow[MAX_TCP_FLOWS + MAX_UDP_FLOWS];
	size_t flow_count;
	uint64_t last_flow_number;
	uint64_t flows_due; /* no later than any flow's timer; 0 if there is none */
	bool has_ended_flows;
	unsigned lookups;
	struct pins pins;
};

/* gateway.c. Its body, in a child of the steward. */
MUST_CHECK int gateway_run(struct steward_ends steward, unsigned waived, uint32_t unique,
			   struct err *err);

/* channel.c */
MUST_CHECK int channel_open(struct gateway *gateway);
/* Refusals are limited in rate. */
void channel_report(struct gateway *gateway, const struct net_event *event);
/* Whether the keeper is so far behind that nothing new could be logged. */
bool channel_is_congested(const struct gateway *gateway);
/* Returns when to call again, or 0. */
uint64_t channel_run_timers(struct gateway *gateway);
void channel_finish(struct gateway *gateway);

/* flows.c: the table */
/* NULL if there is no room. */
struct flow *flows_add(struct gateway *gateway, const struct packet *opening);
struct flow *flows_find(const struct gateway *gateway, const struct packet *packet);
struct flow *flows_find_number(const struct gateway *gateway, uint64_t number);
void flow_set_deadline(struct flow *flow, uint64_t ms);
/* Reports it, unless that has been done, and takes it to `stage`: draining, or ended. */
void flow_conclude(struct flow *flow, enum flow_stage stage);
/* Ends it with a reset for both ends. */
void flow_abort(struct flow *flow);
void flow_fail(struct flow *flow, enum net_verdict verdict, const char *reason);
void flows_cut_all(struct gateway *gateway, const char *reason);
/* Also frees those that have ended. Returns when to call again, or 0. */
uint64_t flows_run_timers(struct gateway *gateway);

/* admit.c: from a first packet to a dial */
wire_packet_fn admit_packet;
void admit_take_answer(struct watch *answers, uint32_t events);
/* Judges it anew, and notes the rule or the denial in its report. */
bool admit_still(struct flow *flow);
void admit_review_all(struct gateway *gateway);

/* tcp.c and udp.c. Each takes a socket of the host's network that has been told to connect. */
void tcp_begin(struct flow *flow, int server);
void tcp_begin_dns(struct flow *flow);
void tcp_time_out(struct flow *flow);
void udp_begin(struct flow *flow, int server);
void udp_send(struct flow *flow, struct slice payload);

/* relay.c. Moves what it can, and ends the flow when all is done. */
void relay_advance(struct flow *flow);
void relay_time_out(struct flow *flow);

/* resolver.c */
void resolver_take_datagram(struct gateway *gateway, const struct packet *datagram);
/* Takes the whole questions out of flow->server.pending. False if they are malformed. */
bool resolver_take_stream(struct flow *flow);
