/* Passing a request on to another host of the fleet, which checks its credentials again. */
#pragma once

#include "tools/serve/fleet/hosts.h"

/* A request goes through no more than this many hosts before the one that answers it. */
#define MAX_FORWARDS 2

/* How often it has been passed on so far. */
unsigned forward_count(struct exchange *exchange);
/* How many requests this host has passed on. */
uint64_t forward_total(void);

/*
 * Connects, and gives the exchange a route that passes all of it on. Call it before any `begin`.
 * -EHOSTUNREACH, with the exchange as it was, if nothing could be sent.
 */
MUST_CHECK int forward_to(struct exchange *exchange, const struct fleet_host *host,
			  struct err *err);

/* Fills in `url` and `certificate` for this host, once it listens. `pem` is NULL without TLS. */
MUST_CHECK int forward_describe_self(const struct server *server, int listener, const char *pem,
				     struct fleet_host *host, struct err *err);
