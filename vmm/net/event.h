/* A lookup or a connection, as the gateway or an unplugged card reports it to the keeper. */
#pragma once

#include "vmm/base/fields.h"
#include "vmm/net/dns.h"
#include "vmm/net/rules.h"

enum net_event_kind {
	NET_LOOKUP,
	NET_CONNECTION, /* it was refused, or has ended */
	NET_STILL_OPEN, /* once, for a connection that lasts */
	NET_DROPPED,    /* `count` refusals came too fast to be reported singly */
};

enum net_verdict {
	NET_ALLOWED,
	NET_DENIED,  /* by the policy, at the start or later */
	NET_FAILED,  /* allowed, but not to be had: a dead server, a bad certificate, no secret */
	NET_LIMITED, /* one of the gateway's limits was reached */
};

/* Zero, or "", is "not known" for each. */
struct net_event {
	enum net_event_kind kind;
	enum net_verdict verdict;
	struct host_name name;
	uint8_t protocol;
	struct endpoint to;
	char rule[RULE_TEXT_BYTES]; /* that allowed or denied it, or "ask" */
	char fix[RULE_TEXT_BYTES];  /* a rule that would allow what was denied, if one could */
	char reason[200];           /* for people */
	bool tell_user;             /* a failure that is the gateway's own doing */
	uint64_t bytes_out, bytes_in, duration_us, count;
	uint64_t secrets_used; /* placeholders swapped */

	uint16_t record_type;
	size_t address_count;
	struct address addresses[DNS_MAX_ADDRESSES];
	uint64_t pinned_until_ns; /* on the wall clock: till when they count as the name's */
};

/* Fills name, protocol, to and fix for something that no rule allows. `name` may be NULL. */
void net_event_suggest(struct net_event *event, const char *name, uint8_t protocol,
		       const struct endpoint *to);

void net_event_encode(const struct net_event *event, struct buf *out);
/* Texts are printable ASCII afterwards, `name` is valid, and so is `fix`. 0 or -EBADMSG. */
MUST_CHECK int net_event_decode(struct net_event *event, struct slice record);
