/* Asking every other host about what only its own table knows. */
#pragma once

#include "tools/serve/fleet/hosts.h"

/* The routes by which a host answers for itself alone. */
#define SHARE_PREFIX "/fleet"

/* Runs for each answer of 2xx, one at a time. `value` is NULL if it has no JSON. */
typedef void share_fn(void *context, const struct fleet_host *host, json_t *value);

/*
 * Sends each the request's own method, query and key, with SHARE_PREFIX before its path. A 401 or
 * 404 means that it has nothing. After any other failure it still hears the rest, and is then
 * -EHOSTUNREACH.
 */
MUST_CHECK int canvass(struct exchange *exchange, share_fn *take, void *context, struct err *err);

/*
 * For a signed URL, which names no sandbox, and for the trail of one that has ended. If another
 * host has what it is about, it is forwarded there. Otherwise its route is left to serve or refuse
 * it.
 */
MUST_CHECK int canvass_for_owner(struct exchange *exchange);
