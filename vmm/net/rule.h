/* One rule, and its parser. */
#pragma once

#include "vmm/net/ranges.h"
#include "vmm/net/rules.h"

#define RULE_PUBLIC_WORD "public"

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
	struct host_name name;
};

MUST_CHECK int rule_parse(const char *text, struct rule *rule, struct err *err);
