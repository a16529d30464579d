/*
 * The Idempotency-Key of a create, across hosts: a record in the bucket that says which host is
 * making the sandbox, and then which sandbox that is. `name` is the key's name and that header.
 */
#pragma once

#include "tools/serve/hosted.h"

/*
 * Gives this host the right to make it, or a reference to what was made, or -EINPROGRESS. No other
 * request of this host's may be at work on `name`.
 */
MUST_CHECK int retry_claim(struct server *server, const char *name, struct hosted **earlier,
			   struct err *err);
/* After a create that failed. */
void retry_release(const char *name);

/* These do nothing for one that was made without the header. */
MUST_CHECK int retry_note(struct hosted *sandbox, struct err *err);
MUST_CHECK int retry_forget(struct hosted *sandbox, struct err *err);
