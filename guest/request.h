/* Which fields each request takes. One that has passed this check can be read without another. */
#pragma once

#include "guest/protocol.h"

/* Refuses an unknown request, and a field that is unknown, missing or of the wrong kind. */
MUST_CHECK int agent_request_check(const struct frame *request, struct err *err);

static inline bool agent_flag(struct fields *in, uint16_t tag)
{
	return get_u64_or(in, tag, 0) != 0;
}

/* Whether a wake-up replaces the network's mode, the certificate and the shared environment. */
bool agent_wake_sets_network(const struct fields *wake);
