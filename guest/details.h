/* What TAG_DETAILS adds to an entry, and the extended attributes that a write sets. */
#pragma once

#include "guest/account.h"
#include "guest/entry.h"
#include "guest/walk.h"

/* Appends the fields of an entry. With `names`, which may be NULL, the details come too. */
MUST_CHECK int agent_place_put(struct buf *out, const struct tree_place *place, const char *name,
			       const struct agent_names *names);

/* Makes the file's user.* attributes those of the request's TAG_ATTRIBUTE fields. */
MUST_CHECK int agent_attributes_replace(int fd, struct slice request);
