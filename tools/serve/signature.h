/* Signed URLs for /files. They name no sandbox, so the signature must. */
#pragma once

#include "tools/serve/exchange.h"

/* Sets exchange->sandbox and its tenant, or refuses. `operation` is "read" or "write". */
MUST_CHECK int signature_authorize(struct exchange *exchange, const char *operation,
				   const char *path, const char *user);
