/* How the code that speaks the agent protocol reaches an agent. */
#pragma once

#include "vmm/base/err.h"

struct dialer {
	/* Returns a new connection, which the caller closes, or a negative errno. */
	int (*dial)(void *context, struct err *err);
	void *context;
};

/* How long an agent may stay silent when it owes a reply; see vmm/base/deadline.h. */
#define AGENT_SILENCE_MS 60000
