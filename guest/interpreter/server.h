/* Finding this user's server, and starting one. */
#pragma once

#include "vmm/base/err.h"

/* Connects to a context, or with NULL to the supervisor. -ECONNREFUSED if nothing listens. */
MUST_CHECK int server_connect(const char *context, struct err *err);
/* Connects to the supervisor, after starting one in the background if there is none. */
MUST_CHECK int server_reach(struct err *err);
/* Becomes the server, with the libraries preloaded. Returns only if it fails. */
MUST_CHECK int server_become(struct err *err);
/* Fails in a command that must neither use a server nor leave one behind. */
MUST_CHECK int server_check_scope(struct err *err);
