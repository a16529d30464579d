/* The body of POST /files, written into the guest as it comes. */
#pragma once

#include "tools/serve/exchange.h"

/* `path` is "" if the parts of a form name their own. Both strings last as long as the exchange. */
MUST_CHECK int upload_begin(struct exchange *exchange, const char *path, const char *user);
int upload_receive(struct exchange *exchange, struct slice piece);
MUST_CHECK int upload_finish(struct exchange *exchange);
