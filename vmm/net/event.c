#include "vmm/net/event.h"

#include <stdio.h>

#include "vmm/base/text.h"
#include "vmm/net/layout.h"
#include "vmm/net/rule.h"
#include "vmm/net/scan.h"

enum {
	TAG_KIND = 1,
	TAG_VERDICT,
	TAG_NAME,
	TAG_PROTOCOL,
	TAG_ADDRESS,
	TAG_PORT,
	TAG_RULE,
	TAG_FIX,
	TAG_REASON,
	TAG_TELL_USER,
	TAG_BYTES_OUT,
	TAG_BYTES_IN,
	TAG_DURATION,
	TAG_COUNT,
	TAG_SECRETS_USED,
	TAG_RECORD_TYPE,
	TAG_ADDRESSES,
	TAG_PINNED_UNTIL,
};

/* A guest that looks up "public" must not get its user to open the whole internet. */
static bool rule_can_name(const char *name)
{
	return name[0] && strcmp(name, RULE_PUBLIC_WORD) != 0;
}

/* Why no rule would help, or NULL. */
static const char *hopeless_lookup(const char *name)
{
	if (strcmp(name, NET_HOST_NAME) == 0)
		return "the host's loopback needs a rule such as 127.0.0.1:PORT";
	return rule_can_name(name) ? NULL : "no rule can have that name";
}

static const char *hopeless_connection(uint8_t protocol, const struct endpoint *to)
{
	if (protocol != PROTOCOL_TCP && protocol != PROTOCOL_UDP)
		return "ICMP is never forwarded";
	if (address_classify(&to->address) == ADDRESS_UNUSABLE)
		return "unspecified, multicast, broadcast and reserved addresses are never reached";
	return to->port ? NULL : "port 0 is never reached";
}

void net_event_suggest(struct net_event *event, const char *name, uint8_t protocol,
		       const struct endpoint *to)
{
	struct host_name host;

	if (!name || host_name_parse(slice_of_str(name), &host))
		host = (struct host_name){""};

	const char *reason = to ? hopeless_connection(protocol, to) : hopeless_lookup(host.text);

	event->name = host;
	event->protocol = protocol;
	event->to = to ? *to : (struct endpoint){0};
	event->fix[0] = '\0';
	if (reason)
		text_copy(event->reason, sizeof(event->reason), reason);
	else if (!to)
		text_copy(event->fix, sizeof(event->fix), host.text);
	else if (rule_can_name(host.text) && address_classify(&to->address) == ADDRESS_PUBLIC)
		snprintf(event->fix, sizeof(event->fix), "%s%s:%u",
			 protocol == PROTOCOL_UDP ? "udp://" : "", host.text, to->port);
	else
		text_copy(event->fix, sizeof(event->fix), endpoint_format(to).text);
}

static void put_number(struct buf *out, uint16_t tag, uint64_t value)
{
	if (value)
		put_u64(out, tag, value);
}

static void put_text(struct buf *out, uint16_t tag, const char *text)
{
	put_str(out, tag, text[0] ? text : NULL);
}

void net_event_encode(const struct net_event *event, struct buf *out)
{
	put_u64(out, TAG_KIND, event->kind);
	put_u64(out, TAG_VERDICT, event->verdict);
	put_text(out, TAG_NAME, event->name.text);
	put_number(out, TAG_PROTOCOL, event->protocol);
	put_bytes(out, TAG_ADDRESS, &event->to.address, sizeof(event->to.address));
	put_number(out, TAG_PORT, event->to.port);
	put_text(out, TAG_RULE, event->rule);
	put_text(out, TAG_FIX, event->fix);
	put_text(out, TAG_REASON, event->reason);
	put_number(out, TAG_TELL_USER, event->tell_user);
	put_number(out, TAG_BYTES_OUT, event->bytes_out);
	put_number(out, TAG_BYTES_IN, event->bytes_in);
	put_number(out, TAG_DURATION, event->duration_us);
	put_number(out, TAG_COUNT, event->count);
	put_number(out, TAG_SECRETS_USED, event->secrets_used);
	put_number(out, TAG_RECORD_TYPE, event->record_type);
	put_bytes(out, TAG_ADDRESSES, event->addresses,
		  min_u64(event->address_count, DNS_MAX_ADDRESSES) * sizeof(struct address));
	put_number(out, TAG_PINNED_UNTIL, event->pinned_until_ns);
}

static uint64_t get_small(struct fields *in, uint16_t tag, uint64_t max)
{
	return has_field(in, tag) ? get_u64_max(in, tag, max) : 0;
}

static void get_printable(struct fields *in, uint16_t tag, char *to, size_t capacity)
{
	get_str_into(in, tag, to, capacity);
	for (; *to; to++) {
		if (!scan_is_printable((uint8_t)*to))
			*to = '?';
	}
}

static void get_texts(struct fields *in, struct net_event *event)
{
	const char *name = get_str_or(in, TAG_NAME, "");
	struct rule rule;
	struct err err;

	get_printable(in, TAG_RULE, event->rule, sizeof(event->rule));
	get_printable(in, TAG_FIX, event->fix, sizeof(event->fix));
	get_printable(in, TAG_REASON, event->reason, sizeof(event->reason));
	in->bad |= name[0] && host_name_parse(slice_of_str(name), &event->name);
	in->bad |= event->fix[0] && rule_parse(event->fix, &rule, &err);
}

int net_event_decode(struct net_event *event, struct slice record)
{
	struct fields in = fields_of(record);
	struct slice addresses = get_bytes(&in, TAG_ADDRESSES);

	memset(event, 0, sizeof(*event));
	if (addresses.len > sizeof(event->addresses) || addresses.len % sizeof(struct address))
		return -EBADMSG;
	memcpy(event->addresses, addresses.data, addresses.len);
	event->address_count = addresses.len / sizeof(struct address);
	event->kind = (enum net_event_kind)get_u64_max(&in, TAG_KIND, NET_DROPPED);
	event->verdict = (enum net_verdict)get_u64_max(&in, TAG_VERDICT, NET_LIMITED);
	event->protocol = (uint8_t)get_small(&in, TAG_PROTOCOL, UINT8_MAX);
	in.bad |= event->protocol && event->protocol != PROTOCOL_ICMP &&
		  event->protocol != PROTOCOL_TCP && event->protocol != PROTOCOL_UDP;
	get_exact(&in, TAG_ADDRESS, &event->to.address, sizeof(event->to.address));
	event->to.port = (uint16_t)get_small(&in, TAG_PORT, UINT16_MAX);
	get_texts(&in, event);
	event->tell_user = get_small(&in, TAG_TELL_USER, true);
	event->bytes_out = get_u64_or(&in, TAG_BYTES_OUT, 0);
	event->bytes_in = get_u64_or(&in, TAG_BYTES_IN, 0);
	event->duration_us = get_u64_or(&in, TAG_DURATION, 0);
	event->count = get_u64_or(&in, TAG_COUNT, 0);
	event->secrets_used = get_u64_or(&in, TAG_SECRETS_USED, 0);
	event->record_type = (uint16_t)get_small(&in, TAG_RECORD_TYPE, UINT16_MAX);
	event->pinned_until_ns = get_u64_or(&in, TAG_PINNED_UNTIL, 0);
	return in.bad ? -EBADMSG : 0;
}
