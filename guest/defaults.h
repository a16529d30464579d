/* What the image says about requests that name no user, directory or variable of their own. */
#pragma once

#include "guest/account.h"
#include "guest/protocol.h"

/* Starts as zeros, which is an image that says nothing. */
struct agent_defaults {
	struct buf record;      /* the value of TAG_DEFAULTS */
	const char *user, *cwd; /* in the record, or NULL */
};

/* Takes a checked TAG_DEFAULTS, and makes its directory if that is missing. */
MUST_CHECK int agent_defaults_set(struct agent_defaults *defaults, const char *etc,
				  struct slice record, struct err *err);

/* Enters the place where relative paths start: the image's directory, or else the user's home. */
MUST_CHECK int agent_defaults_enter(const struct agent_defaults *defaults,
				    const struct agent_account *account, struct err *err);
