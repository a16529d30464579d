/* Starting a gateway, which sleeps until its keeper first speaks to it. */
#pragma once

#include <sys/types.h>

#include "vmm/protocol/network.h"

/* What can be known quickly about whether one would start. */
MUST_CHECK int gateway_check_host(struct err *err);
MUST_CHECK int gateway_check_ask(struct slice settings, struct err *err);

struct gateway_start {
	const struct store *store;
	const struct sandbox_record *record;
	struct slice settings; /* it does not inherit the variables of their secrets, */
	struct buf *grants;    /* nor a copy of these */
};

/* Returns its channel. With `child`, the caller has to reap it; without, nobody has. */
MUST_CHECK int gateway_fork(const struct gateway_start *start, pid_t *child, struct err *err);
/* For a child whose keeper has gone. Sets *child to 0, and does nothing if it is that already. */
void gateway_reap(pid_t *child);
