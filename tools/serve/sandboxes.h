/* The handlers that sandbox_routes takes from other files. */
#pragma once

#include "tools/serve/exchange.h"

#define DEFAULT_TIMEOUT_S 300
/* On the routes without /v2. */
#define OLD_DEFAULT_TIMEOUT_S 15

/* The member `timeout`, within the key's quota. */
MUST_CHECK int read_timeout(struct exchange *exchange, json_t *body, uint64_t fallback,
			    uint64_t *seconds);

int sandbox_create_handler(struct exchange *exchange);
int sandbox_list_handler(struct exchange *exchange);

static inline bool is_v2(const struct exchange *exchange)
{
	return !strncmp(exchange->route->path, "/v2/", 4);
}
