/* Reaching a guest's TCP ports from the host. */
#pragma once

#include "vmm/client/sandbox.h"

/* Returns a listener on 127.0.0.1. A *port of 0 becomes a free one. */
MUST_CHECK int port_listen(uint16_t *port, struct err *err);

/* A pair->host of 0 becomes a free port. */
MUST_CHECK int sandbox_publish(struct sandbox *sandbox, struct port_pair *pair, struct err *err);
/* It also resets the port's connections. */
MUST_CHECK int sandbox_unpublish(struct sandbox *sandbox, uint16_t host_port, struct err *err);
