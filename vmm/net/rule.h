/* One rule, and its parser. */
#pragma once

#include "vmm/net/ranges.h"
#include "vmm/net/rules.h"

#define RULE_PUBLIC_WORD "public"
#define RULE_REMOTE_PREFIX "remote@"

enum rule_target {
	RULE_NAME,
	RULE_BELOW_NAME,
	RULE_BLOCK,
	RULE_PUBLIC,
};

struct port_range {
	uint16_t first, last;
};

struct rule {
	enum rule_target target;
	uint8_t protocol;    /* 0 if it names none */
	uint8_t range_count; /* 0 for all ports */
	struct port_range ranges[RULE_MAX_PORT_RANGES];
	struct block block;
	bool is_remote; /* as an allow rule, the block opens none of the host's own addresses */
	struct host_name name;
};

MUST_CHECK int rule_parse(const char *text, struct rule *rule, struct err *err);

struct rule_text {
	char text[RULE_TEXT_BYTES];
};

/* The one spelling of it, which parses to the same rule. */
struct rule_text rule_format(const struct rule *rule);
/* Whether a name rule, or a wildcard, takes that name in. */
bool rule_covers_name(const struct rule *rule, const char *name);
/* Whether an allow rule opens those of the host's own addresses that lie in its block. */
bool rule_opens_own(const struct rule *rule);
