/* Connecting to another host of the fleet. */
#pragma once

#include "tools/serve/fleet/hosts.h"
#include "tools/serve/link.h"

/* Within a few seconds. Over TLS it must show the certificate that its record names. */
MUST_CHECK int dial_host(const struct fleet_host *host, struct link *link, struct err *err);

/* Whether dial_host could use it. */
bool dial_is_url(const char *url, bool has_tls);
/* Sets `certificate` from the first one in `pem`. */
MUST_CHECK int dial_pin(struct fleet_host *host, const char *pem);
