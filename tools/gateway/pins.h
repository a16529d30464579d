/* Which addresses the guest was given for which names. */
#pragma once

#include "vmm/net/event.h"

#define MAX_PINS 4096

struct pin {
	struct address address;
	uint64_t until_ns; /* on the wall clock */
	struct host_name name;
};

/* Zero-initialise it. When it is full, the pin that would expire first makes room. */
struct pins {
	size_t count;
	struct pin pin[MAX_PINS];
};

void pins_add(struct pins *pins, const struct net_event *lookup);
/* The next live one for `address` after `previous`, which is NULL for the first; or NULL. */
const struct pin *pins_next(const struct pins *pins, const struct address *address,
			    const struct pin *previous);

/* See NET_STAND_IN_FIRST_OCTET. */
bool is_stand_in(const struct address *address);
struct address pins_choose_stand_in(const struct pins *pins, const char *name);
