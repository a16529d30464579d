/* Signed URLs for /files. They may name no sandbox, and then the signature must. */
#pragma once

#include "tools/serve/exchange.h"

bool signature_is_shown(struct exchange *exchange);
/*
 * Checks it against exchange->sandbox if that is set, or else sets that from this host's table.
 * -ENOENT if none has signed it, and -EINVAL if none could have.
 */
MUST_CHECK int signature_look_up(struct exchange *exchange);
/* The same, and checks its time and sets the tenant, or refuses. */
MUST_CHECK int signature_authorize(struct exchange *exchange);
