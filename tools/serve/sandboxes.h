/* What the routes for a sandbox's life share. */
#pragma once

#include "tools/serve/program.h"
#include "tools/serve/source.h"

#define DEFAULT_TIMEOUT_S 300
/* On the routes without /v2. */
#define OLD_DEFAULT_TIMEOUT_S 15

/* The member `timeout`, within the key's quota. */
MUST_CHECK int read_timeout(struct exchange *exchange, json_t *body, uint64_t fallback,
			    uint64_t *seconds);

/* Here, one that is paused where it must run is a conflict, and one that has gone is 404. */
int sandbox_refuse(struct exchange *exchange, int rc, const struct err *err);
/* Adds vmm's options for the members cpuCount and memoryMB, and leaves the size in `source`. */
MUST_CHECK int choose_machine(struct exchange *exchange, json_t *body, struct source *source,
			      struct word_list *options);

int sandbox_create_handler(struct exchange *exchange);
int sandbox_list_handler(struct exchange *exchange);
/* These answer for this host alone, when another of its fleet asks. */
int sandbox_list_share_handler(struct exchange *exchange);
int own_metrics_handler(struct exchange *exchange);

static inline bool is_v2(const struct exchange *exchange)
{
	return strstr(exchange->route->path, "/v2/");
}
