/* From the guest's first packet to a dial: judging, asking and resolving. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/gateway/gateway.h"
#include "tools/gateway/routes.h"
#include "tools/gateway/sockets.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

/* Only in case an answer is lost: the steward and c-ares give up sooner. */
#define BACKSTOP_MS 120000

/* A flow may end while its name is being looked up. */
struct flow_reference {
	struct gateway *gateway;
	uint64_t number;
};

static void aim_at(const struct gateway *gateway, struct subject *subject, struct address address)
{
	struct address inner = address_unwrap(&address);

	subject->address = address;
	subject->is_hosts_own =
		address_classify(&address) != ADDRESS_UNUSABLE &&
		(routes_is_own(gateway->routes, &address) ||
		 (!address_equal(&inner, &address) && routes_is_own(gateway->routes, &inner)));
}

static struct ruling rule_on(const struct gateway *gateway, struct subject *subject,
			     struct net_event *report)
{
	struct ruling ruling = judge(&gateway->policy, &gateway->pins, subject);

	report->name = subject->claimed.text[0] ? subject->claimed : subject->resolved;
	report->protocol = subject->service.protocol;
	report->to = (struct endpoint){subject->address, subject->service.port};
	report->reason[0] = report->fix[0] = '\0';
	report->verdict = NET_ALLOWED;
	if (ruling.kind == RULING_ALLOW)
		text_copy(report->rule, sizeof(report->rule), ruling.rule);
	else
		ruling_explain(ruling, subject, report);
	return ruling;
}

bool admit_still(struct flow *flow)
{
	return rule_on(flow->gateway, &flow->subject, &flow->report).kind == RULING_ALLOW;
}

static void dial(struct flow *flow)
{
	struct socket_address to = socket_address_of(&flow->report.to);
	bool is_tcp = flow->opening.protocol == PROTOCOL_TCP;
	SCOPED_FD server = steward_get_socket(flow->gateway->steward, to.any.sa_family,
					      is_tcp ? SOCK_STREAM : SOCK_DGRAM);

	if (server < 0 || (connect(server, &to.any, to.len) && errno != EINPROGRESS))
		flow_fail(flow, NET_FAILED, strerror(server < 0 ? -server : errno));
	else if (is_tcp)
		tcp_begin(flow, fd_take(&server));
	else
		udp_begin(flow, fd_take(&server));
}

static void resolve(struct flow *flow, uint16_t type);

static void take_addresses(void *context, const struct upstream_reply *reply)
{
	struct flow_reference reference = *(struct flow_reference *)context;
	struct flow *flow = flows_find_number(reference.gateway, reference.number);

	free(context);
	reference.gateway->lookups--;
	if (!flow)
		return;
	if (reply->count && !is_stand_in(&reply->addresses[0])) {
		aim_at(flow->gateway, &flow->subject, reply->addresses[0]);
		if (admit_still(flow))
			dial(flow);
		else
			flow_abort(flow);
	} else if (!reply->code && flow->resolving_type == DNS_A) {
		resolve(flow, DNS_AAAA);
	} else {
		flow_fail(flow, NET_FAILED,
			  reply->failure ? reply->failure : "the name has no address");
	}
}

static void resolve(struct flow *flow, uint16_t type)
{
	/* A query outlasts its flow, so the limit on flows does not bound them. */
	struct flow_reference *reference =
		flow->gateway->lookups < MAX_LOOKUPS ? malloc(sizeof(*reference)) : NULL;

	if (!reference) {
		flow_fail(flow, NET_LIMITED, TOO_MANY_LOOKUPS);
		return;
	}
	flow->gateway->lookups++;
	*reference = (struct flow_reference){flow->gateway, flow->number};
	flow->stage = FLOW_RESOLVING;
	flow->resolving_type = type;
	flow_set_deadline(flow, BACKSTOP_MS);
	upstream_query(flow->gateway->upstream, flow->subject.resolved.text, type, take_addresses,
		       reference);
}

static void let_out(struct flow *flow)
{
	if (is_stand_in(&flow->subject.address))
		resolve(flow, DNS_A);
	else
		dial(flow);
}

static void ask(struct flow *flow)
{
	struct question question = {flow->number, flow->subject.resolved, flow->opening.to.port,
				    flow->opening.protocol};

	if (!question.host.text[0])
		text_copy(question.host.text, sizeof(question.host.text),
			  address_format(&flow->subject.address).text);
	flow->stage = FLOW_ASKING;
	flow_set_deadline(flow, BACKSTOP_MS);
	if (send(flow->gateway->answers.fd, &question, sizeof(question),
		 MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
		flow_fail(flow, NET_LIMITED, "too many questions wait for --ask");
}

void admit_take_answer(struct watch *answers, uint32_t events)
{
	static const char *const refusals[] = {
		[ANSWER_NO] = "--ask said no",
		[ANSWER_SILENCE] = "--ask gave no answer",
		[ANSWER_BUSY] = "too many questions wait for --ask",
		[ANSWER_NO_PROGRAM] = "the program of --ask cannot be run",
	};
	struct gateway *gateway = CONTAINER_OF(answers, struct gateway, answers);
	struct answer answer;

	(void)events;
	if (recv(answers->fd, &answer, sizeof(answer), MSG_DONTWAIT) != sizeof(answer)) {
		gateway->keeper_has_gone = true;
		return;
	}

	struct flow *flow = flows_find_number(gateway, answer.number);

	if (!flow)
		return;
	flow->subject.is_approved = answer.word == ANSWER_YES;
	if (!flow->subject.is_approved) {
		text_copy(flow->report.rule, sizeof(flow->report.rule), ASK_RULE);
		flow_fail(flow, answer.word == ANSWER_BUSY ? NET_LIMITED : NET_DENIED,
			  refusals[answer.word]);
	} else if (admit_still(flow)) {
		let_out(flow);
	} else {
		flow_abort(flow);
	}
}

static void refuse(struct gateway *gateway, const struct packet *opening,
		   const struct net_event *report)
{
	channel_report(gateway, report);
	wire_refuse(&gateway->wire, opening);
}

static void consider(struct gateway *gateway, const struct packet *opening)
{
	struct subject subject = {.service = {opening->protocol, opening->to.port}};
	struct net_event report = {.kind = NET_CONNECTION};
	bool is_dns = opening->to.port == DNS_PORT;

	aim_at(gateway, &subject, address_for_host(&opening->to.address));

	enum ruling_kind kind = rule_on(gateway, &subject, &report).kind;

	if (!is_dns && kind != RULING_ALLOW && (kind != RULING_UNLISTED || !gateway->policy.asks)) {
		refuse(gateway, opening, &report);
		return;
	}

	bool is_congested = channel_is_congested(gateway);
	struct flow *flow = is_congested ? NULL : flows_add(gateway, opening);

	if (!flow) {
		report.verdict = NET_LIMITED;
		report.fix[0] = '\0';
		snprintf(report.reason, sizeof(report.reason),
			 "a sandbox may have %d TCP connections and %d UDP flows at once",
			 MAX_TCP_FLOWS, MAX_UDP_FLOWS);
		if (is_congested)
			text_copy(report.reason, sizeof(report.reason),
				  "connections come faster than they can be audited");
		refuse(gateway, opening, &report);
		return;
	}
	flow->subject = subject;
	flow->report = report;
	if (is_dns)
		tcp_begin_dns(flow);
	else if (kind == RULING_ALLOW)
		let_out(flow);
	else
		ask(flow);
}

static void refuse_ping(struct gateway *gateway, const struct packet *ping)
{
	struct net_event report = {.kind = NET_CONNECTION, .verdict = NET_DENIED};

	net_event_suggest(&report, NULL, PROTOCOL_ICMP,
			  &(struct endpoint){address_for_host(&ping->to.address), 0});
	refuse(gateway, ping, &report);
}

void admit_packet(struct wire *wire, const struct packet *opening)
{
	struct gateway *gateway = CONTAINER_OF(wire, struct gateway, wire);
	struct flow *flow = flows_find(gateway, opening);
	bool is_udp = opening->protocol == PROTOCOL_UDP;

	if (opening->protocol == PROTOCOL_ICMP) {
		refuse_ping(gateway, opening);
	} else if (is_udp && opening->to.port == DNS_PORT) {
		resolver_take_datagram(gateway, opening);
	} else if (flow && is_udp) {
		udp_send(flow, opening->payload);
	} else if (!flow || flow->opening.sequence != opening->sequence) {
		if (flow) /* the guest has forgotten it, and uses its port again */
			flow_abort(flow);
		consider(gateway, opening);
	}
}

void admit_review_all(struct gateway *gateway)
{
	for (size_t i = 0; i < gateway->flow_count; i++) {
		struct flow *flow = gateway->flow[i];

		/* One that waits for an answer is judged when that comes. */
		if (flow->stage != FLOW_ASKING && flow->stage <= FLOW_OPEN && !flow->is_dns &&
		    !admit_still(flow))
			flow_fail(flow, NET_DENIED, "the policy was changed while it was open");
	}
}
