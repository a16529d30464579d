/* Telling a command's client what the network refused while it ran. */
#include "guest/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"
#include "vmm/net/layout.h"

/* Of what the guest put in an AGENT_EXIT, so that there is room for the rest. */
#define GUEST_FIELDS_MAX_BYTES (64 * KIB)
/* More than a socket holds, so that only a peer that never stops is cut short. */
#define MONITOR_DRAIN_EVENTS 1024
#define GATEWAY_DRAIN_READS 16

struct refusal {
	uint64_t number; /* of its latest time */
	char host[HOST_NAME_BYTES];
	uint16_t port;
	const char *protocol;
	char reason[sizeof(((struct net_event *)0)->reason)];
	char fix[RULE_TEXT_BYTES];
};

static bool is_worth_telling(const struct net_event *event)
{
	if (event->kind != NET_CONNECTION && (event->kind != NET_LOOKUP || !event->name.text[0]))
		return false;
	return event->verdict == NET_DENIED || event->verdict == NET_LIMITED || event->tell_user;
}

static bool is_same(const struct refusal *a, const struct refusal *b)
{
	return a->port == b->port && !strcmp(a->protocol, b->protocol) && !strcmp(a->host, b->host);
}

void refusals_note(struct refusals *refusals, const struct net_event *event)
{
	if (!is_worth_telling(event))
		return;

	bool is_lookup = event->kind == NET_LOOKUP;
	/* The host's loopback goes by its address, as in the rule that would open it. */
	bool has_name =
		is_lookup || (event->name.text[0] && strcmp(event->name.text, NET_HOST_NAME) != 0);
	struct refusal *list = (struct refusal *)refusals->recent.data;
	size_t count = refusals->recent.len / sizeof(*list), at = 0;
	struct refusal refusal = {
		.number = ++refusals->count,
		.port = is_lookup ? 0 : event->to.port,
		.protocol = is_lookup ? "dns" : describe_protocol(event->protocol),
	};

	text_copy(refusal.host, sizeof(refusal.host),
		  has_name ? event->name.text : address_format(&event->to.address).text);
	text_copy(refusal.reason, sizeof(refusal.reason), event->reason);
	text_copy(refusal.fix, sizeof(refusal.fix), event->fix);
	while (at < count && !is_same(&list[at], &refusal))
		at++;
	if (at == CONTROL_MAX_DENIED)
		at = 0;
	if (at < count) {
		memmove(&list[at], &list[at + 1], (count - at - 1) * sizeof(*list));
		refusals->recent.len -= sizeof(*list);
	}
	buf_append(&refusals->recent, &refusal, sizeof(refusal));
}

static void put_refusal(struct buf *out, const struct refusal *refusal)
{
	size_t begun = put_begin(out, TAG_DENIED);

	put_str(out, DENIED_HOST, refusal->host);
	if (refusal->port)
		put_u64(out, DENIED_PORT, refusal->port);
	put_str(out, DENIED_PROTOCOL, refusal->protocol);
	put_str(out, DENIED_REASON, refusal->reason[0] ? refusal->reason : NULL);
	put_str(out, DENIED_FIX, refusal->fix[0] ? refusal->fix : NULL);
	put_end(out, begun);
}

/* A refusal is reported before the guest sees it, so it has been sent by now. */
static void drain_events(struct keeper *keeper)
{
	for (int i = 0; i < MONITOR_DRAIN_EVENTS && keeper->monitor.channel >= 0 &&
			!fd_wait(keeper->monitor.channel, POLLIN, 1);
	     i++)
		keeper_read_event(keeper);
	for (int i = 0; i < GATEWAY_DRAIN_READS && gateway_service(keeper); i++)
		continue;
}

static void amend_exit(void *context, const struct link *link, struct slice fields, struct buf *out)
{
	struct keeper *keeper = context;

	drain_events(keeper);
	for (struct field field; field_next(&fields, &field);)
		if (field.tag != TAG_DENIED && out->len + field.value.len <= GUEST_FIELDS_MAX_BYTES)
			put_bytes(out, field.tag, field.value.data, field.value.len);

	const struct buf *recent = &keeper->network.refusals.recent;
	const struct refusal *list = (const struct refusal *)recent->data;

	for (size_t i = 0; i < recent->len / sizeof(*list); i++)
		if (list[i].number > link->exit.refusals_before)
			put_refusal(out, &list[i]);
}

void refusals_follow(struct keeper *keeper, struct link *link)
{
	link->exit = (struct exit_hook){amend_exit, keeper, keeper->network.refusals.count};
}
