/* The rules for a whole sandbox's files, which a wake-up can only tighten. For PID 1 of a guest
 * only. */
#pragma once

#include "guest/defaults.h"

/* Starts as zeros. */
struct agent_policy {
	/* Every path so far, as fields: a workspace that comes later hides what protects them. */
	struct buf protected_paths;
	bool has_preset;
};

/* Applies the TAG_READ_ONLY and TAG_PROTECT of a checked AGENT_WAKE. */
MUST_CHECK int agent_policy_apply(struct agent_policy *policy, struct fields *request,
				  const struct agent_defaults *defaults, struct err *err);
