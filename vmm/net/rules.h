/* Allow and deny rules. docs/network.md has their grammar. */
#pragma once

#include "vmm/base/err.h"
#include "vmm/net/address.h"

#define RULES_MAX 4096 /* in one list */
#define RULE_MAX_PORT_RANGES 16
#define RULE_TEXT_BYTES 512

/* Zero-initialise it. */
struct rules {
	struct buf parsed, texts;
};

/* Leaves `rules` alone if it fails. The message names the rule, and what is wrong with it. */
MUST_CHECK int rules_add(struct rules *rules, const char *text, struct err *err);
void rules_free(struct rules *rules);
size_t rules_count(const struct rules *rules);

struct service {
	uint8_t protocol; /* PROTOCOL_TCP or PROTOCOL_UDP */
	uint16_t port;
};

/*
 * Each of the following returns the text of the first rule that matches, or NULL. The text lasts
 * until the list changes. Names have been through host_name_parse.
 */

/* A name rule with any ports, or `public`. */
const char *rules_allow_lookup(const struct rules *allow, const char *name);
/* A name rule that is narrowed by no port and no protocol. */
const char *rules_deny_lookup(const struct rules *deny, const char *name);

/* A name rule. One with no protocol matches TCP only, where SNI or Host can bear it out. */
const char *rules_allow_name(const struct rules *allow, const char *name, struct service service);
/* Only a name rule with tcp:// or udp://, for which the address alone is proof. */
const char *rules_allow_unchecked(const struct rules *allow, const char *name,
				  struct service service);
/* A name rule. One with no protocol matches both. */
const char *rules_deny_name(const struct rules *deny, const char *name, struct service service);

/*
 * `public`, or an address rule. An address that is not public needs a rule that lies within its
 * own range, so 0.0.0.0/0 opens none; a metadata address needs one for itself alone. One of the
 * host's own is not covered by `public`, remote@, or a prefix under 8 bits (16 for IPv6).
 */
const char *rules_allow_address(const struct rules *allow, const struct address *address,
				bool is_hosts_own, struct service service);
/* `public`, or an address rule that covers the address or the one wrapped in it. */
const char *rules_deny_address(const struct rules *deny, const struct address *address,
			       struct service service);

/* Whether `text` is a name or *.name, with or without ports, and with no protocol. */
bool rule_is_plain_name(const char *text);
