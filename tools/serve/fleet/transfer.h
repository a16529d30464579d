/* Running vmm push and vmm pull, with the fleet's bucket. */
#pragma once

#include "tools/serve/server.h"

#define DIGEST_BYTES 128

/* Pushes a sandbox, snapshot or image of the store under the name `as`. */
MUST_CHECK int transfer_push(const struct server *server, const char *what, const char *as,
			     char digest[DIGEST_BYTES], struct err *err);
/* `folder` is "sandboxes", "snapshots" or "images". It fails unless the digest is that of the push.
 */
MUST_CHECK int transfer_pull(const struct server *server, const char *folder, const char *name,
			     const char *digest, struct err *err);
