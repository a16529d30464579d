/* Making the guest's programs trust one more certificate authority. For PID 1 of a guest only. */
#pragma once

#include "guest/protocol.h"

/* Zero-initialise it. */
struct agent_trust {
	struct buf certificate; /* as it was given; empty if there is none */
	struct buf environment; /* TAG_ENV fields, for programs that bring their own bundle */
};

/* Replaces the last certificate with `pem`, or with none if that is "". A repeat does nothing. */
MUST_CHECK int agent_trust_set(struct agent_trust *trust, const char *pem, struct err *err);
