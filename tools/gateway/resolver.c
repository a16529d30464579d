/* Answering the guest's DNS. Only an allowed name goes upstream, in a query that is made anew. */
#include <arpa/nameser.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/gateway/gateway.h"
#include "vmm/base/text.h"
#include "vmm/net/layout.h"

#define LOOKUPS_PER_SECOND 200
#define LOOKUP_BURST 400
/* The guest is told to forget an answer long before the gateway does, as some clients keep it on.
 */
#define LONGEST_TTL_S 60
#define PIN_GRACE_S 3600
#define LENGTH_BYTES 2
#define MAX_UNREAD_BYTES (4 * CHUNK_BYTES)

struct lookup {
	struct gateway *gateway;
	struct packet datagram; /* only its endpoints, */
	uint64_t flow;          /* or the number of a TCP flow */
	uint64_t began_ns;
	struct dns_question question;
	struct net_event report;
};

static void deliver(struct lookup *lookup, struct buf *reply)
{
	struct gateway *gateway = lookup->gateway;
	struct flow *flow = lookup->flow ? flows_find_number(gateway, lookup->flow) : NULL;
	const uint8_t length[LENGTH_BYTES] = {reply->len >> 8, reply->len};

	lookup->report.duration_us = (monotonic_ns() - lookup->began_ns) / 1000;
	channel_report(gateway, &lookup->report);
	if (flow && flow->guest.pending.len > MAX_UNREAD_BYTES) {
		flow_abort(flow);
	} else if (flow) {
		flow->lookups--;
		buf_append(&flow->guest.pending, length, sizeof(length));
		buf_append(&flow->guest.pending, reply->data, reply->len);
		/* If this fails, the flow times out. */
		ignore_failure(watch_set(gateway->epoll, &flow->guest.watch, SIDE_EVENTS));
	} else if (!lookup->flow) {
		dns_fit_datagram(reply, &lookup->question);
		wire_reply(&gateway->wire, &lookup->datagram, buf_slice(reply));
	}
}

/* With the addresses in its report. */
static void answer(struct lookup *lookup, enum dns_code code, uint32_t ttl)
{
	struct net_event *report = &lookup->report;
	struct address shown[DNS_MAX_ADDRESSES];
	SCOPED_BUF reply = {0};

	ttl = (uint32_t)min_u64(ttl, LONGEST_TTL_S);
	for (size_t i = 0; i < report->address_count; i++)
		shown[i] = address_for_guest(&report->addresses[i]);
	if (report->address_count)
		report->pinned_until_ns = clock_ns(CLOCK_REALTIME) + (ttl + PIN_GRACE_S) * NS_PER_S;
	pins_add(&lookup->gateway->pins, report);
	dns_write_reply(&reply, &lookup->question, code, shown, report->address_count, ttl);
	deliver(lookup, &reply);
}

static void conclude(struct lookup *lookup, enum net_verdict verdict, const char *reason)
{
	lookup->report.verdict = verdict;
	snprintf(lookup->report.reason, sizeof(lookup->report.reason), "%s", reason);
	/* Not REFUSED, which musl waits out. */
	answer(lookup, verdict == NET_DENIED ? DNS_NO_SUCH_NAME : DNS_SERVER_FAILURE, 0);
}

static void take_reply(void *context, const struct upstream_reply *reply)
{
	struct lookup *lookup = context;
	struct net_event *report = &lookup->report;
	bool is_address = report->record_type == DNS_A || report->record_type == DNS_AAAA;
	SCOPED_BUF adopted = {0};

	/* A server must not make the guest's aliases of the host's loopback stand for its name. */
	for (size_t i = 0; i < reply->count; i++) {
		struct address meant = address_for_host(&reply->addresses[i]);

		if (address_equal(&meant, &reply->addresses[i]) && !is_stand_in(&meant))
			report->addresses[report->address_count++] = meant;
	}
	if (reply->failure)
		conclude(lookup, NET_FAILED, reply->failure);
	else if (!is_address && !dns_adopt_reply(&adopted, &lookup->question, reply->message))
		deliver(lookup, &adopted);
	else
		answer(lookup, reply->code, reply->ttl);
	lookup->gateway->lookups--;
	free(lookup);
}

/* Not HTTPS or SVCB records: their keys would make clients encrypt the name that is to be checked.
 */
static bool is_forwarded(const struct gateway *gateway, uint16_t type)
{
	static const uint16_t types[] = {ns_t_a,  ns_t_cname, ns_t_mx,  ns_t_txt, ns_t_srv,
					 ns_t_ns, ns_t_soa,   ns_t_ptr, ns_t_caa};

	for (size_t i = 0; i < ARRAY_LEN(types); i++)
		if (types[i] == type)
			return true;
	return type == DNS_AAAA && gateway->wire.has_v6;
}

static void forward(struct lookup *lookup)
{
	struct gateway *gateway = lookup->gateway;
	struct lookup *kept = gateway->lookups < MAX_LOOKUPS ? malloc(sizeof(*kept)) : NULL;

	if (!kept) {
		conclude(lookup, NET_LIMITED, TOO_MANY_LOOKUPS);
		return;
	}
	*kept = *lookup;
	gateway->lookups++;
	upstream_query(gateway->upstream, kept->question.name.text, kept->question.type, take_reply,
		       kept);
}

static void answer_locally(struct lookup *lookup, bool is_host)
{
	struct net_event *report = &lookup->report;

	/* Only IPv4: clients would try ::1 first, and be told that it was denied. */
	report->address_count = lookup->question.type == DNS_A;
	report->addresses[0] =
		is_host ? address_of("127.0.0.1")
			: pins_choose_stand_in(&lookup->gateway->pins, report->name.text);
	if (!is_host) {
		text_copy(report->rule, sizeof(report->rule), ASK_RULE);
		text_copy(report->reason, sizeof(report->reason),
			  "it is looked up only if --ask approves a connection");
	}
	answer(lookup, DNS_NO_ERROR, 0);
}

static void decide(struct lookup *lookup)
{
	struct gateway *gateway = lookup->gateway;
	struct net_event *report = &lookup->report;
	const char *name = lookup->question.name.text;
	const char *denial = name[0] ? rules_deny_lookup(&gateway->policy.deny, name) : NULL;
	const char *rule = name[0] ? rules_allow_lookup(&gateway->policy.allow, name) : NULL;
	bool is_host = !strcmp(name, NET_HOST_NAME);

	*report = (struct net_event){.kind = NET_LOOKUP,
				     .name = lookup->question.name,
				     .record_type = lookup->question.type};
	text_copy(report->rule, sizeof(report->rule), denial ? denial : rule ? rule : "");
	if (!name[0] || denial) {
		conclude(lookup, NET_DENIED,
			 denial ? "a --deny rule covers it" : "it is not a valid host name");
	} else if (!rule && !is_host && !gateway->policy.asks) {
		net_event_suggest(report, name, 0, NULL);
		conclude(lookup, NET_DENIED, "");
	} else if (channel_is_congested(gateway) ||
		   !rate_allows(&gateway->lookup_rate, LOOKUPS_PER_SECOND, LOOKUP_BURST)) {
		conclude(lookup, NET_LIMITED, "lookups come too fast");
	} else if (is_host || !rule) {
		answer_locally(lookup, is_host);
	} else if (is_forwarded(gateway, report->record_type)) {
		forward(lookup);
	} else {
		answer(lookup, DNS_NO_ERROR, 0);
	}
}

void resolver_take_datagram(struct gateway *gateway, const struct packet *datagram)
{
	struct lookup lookup = {
		.gateway = gateway, .datagram = *datagram, .began_ns = monotonic_ns()};

	lookup.datagram.transport = lookup.datagram.payload = (struct slice){0};
	if (!dns_read_question(datagram->payload, &lookup.question)) {
		decide(&lookup);
		return;
	}
	channel_report(gateway, &(struct net_event){.kind = NET_CONNECTION,
						    .verdict = NET_DENIED,
						    .protocol = PROTOCOL_UDP,
						    .to = datagram->to,
						    .reason = "port 53 carries only DNS queries"});
	wire_refuse(&gateway->wire, datagram);
}

bool resolver_take_stream(struct flow *flow)
{
	struct buf *in = &flow->server.pending;
	size_t used = 0;

	while (in->len - used >= LENGTH_BYTES) {
		struct slice message = {in->data + used + LENGTH_BYTES,
					(size_t)in->data[used] << 8 | in->data[used + 1]};
		struct lookup lookup = {
			.gateway = flow->gateway, .flow = flow->number, .began_ns = monotonic_ns()};

		if (in->len - used - LENGTH_BYTES < message.len)
			break;
		if (dns_read_question(message, &lookup.question))
			return false;
		used += LENGTH_BYTES + message.len;
		flow->lookups++;
		decide(&lookup);
	}
	buf_consume(in, used);
	return true;
}
