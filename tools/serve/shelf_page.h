/* Lists of a shelf, the newest first. A page's token is the time of its last version. */
#pragma once

#include "tools/serve/shelf.h"

/* Its entry, or NULL to leave it out. It has the shelf's lock. */
typedef json_t *describe_fn(struct exchange *exchange, struct version *version);

/* For a route that began with shelf_begin. `filters` are for `describe`, and may be NULL. */
int reply_page(struct exchange *exchange, const char *const filters[2], describe_fn *describe);
