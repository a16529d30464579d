/* What a push starts from: an image, a snapshot or a sandbox, less all that is this host's own. */
#pragma once

#include "tools/remote/cut.h"
#include "vmm/client/sandbox.h"

/*
 * Fills the kind, manifest and record of `remote`, and opens `cut`. `name` becomes what the bucket
 * would call it. A running sandbox is checkpointed, and a paused one is left as it is.
 */
MUST_CHECK int subject_open(struct client *client, const char *text, struct remote_manifest *remote,
			    struct cut *cut, char name[NAME_BYTES], struct err *err);
