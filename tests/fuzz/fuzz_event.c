/* A network event that is accepted is harmless to print, and the rule suggested for it works. */
#include "tests/fuzz/fuzz.h"
#include "vmm/net/event.h"

static void check_printable(const char *text)
{
	for (; *text; text++)
		check(*text >= ' ' && *text <= '~');
}

static void check_suggestion(const struct net_event *seen)
{
	const struct endpoint *to = seen->kind == NET_LOOKUP ? NULL : &seen->to;
	struct service service = {seen->protocol, seen->to.port};
	struct net_event event = {0};
	struct rules rules = {0};
	struct err err;

	net_event_suggest(&event, seen->name.text, seen->protocol, to);
	check(!event.fix[0] != !event.reason[0]);
	if (!event.fix[0])
		return;
	check(!rules_add(&rules, event.fix, &err));
	if (to)
		check(rules_allow_address(&rules, &to->address, true, service) ||
		      rules_allow_name(&rules, seen->name.text, service));
	else
		check(rules_deny_lookup(&rules, seen->name.text));
	rules_free(&rules);
}

void fuzz_one(struct slice input)
{
	struct net_event event;
	SCOPED_BUF first = {0};
	SCOPED_BUF second = {0};

	if (net_event_decode(&event, input))
		return;
	check_printable(event.name.text);
	check_printable(event.rule);
	check_printable(event.fix);
	check_printable(event.reason);
	check_suggestion(&event);
	net_event_encode(&event, &first);
	check(!net_event_decode(&event, buf_slice(&first)));
	net_event_encode(&event, &second);
	check(first.len == second.len && memcmp(first.data, second.data, first.len) == 0);
}

void fuzz_seeds(void)
{
	struct net_event event = {.rule = "ask", .reason = "why", .address_count = 2, .count = 1};
	struct endpoint to = {address_of("192.0.2.1"), 443};
	struct buf seed = {0};

	net_event_suggest(&event, "a.test", 0, NULL);
	net_event_encode(&event, &seed);
	seed_add(&seed);
	event.kind = NET_CONNECTION;
	net_event_suggest(&event, "a.test", PROTOCOL_UDP, &to);
	net_event_encode(&event, &seed);
	seed_add(&seed);
}
