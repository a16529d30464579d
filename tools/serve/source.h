/* What a key may start sandboxes from: the operator's images, and its own templates and snapshots.
 */
#pragma once

#include "tools/serve/server.h"

struct source {
	char from[NAME_BYTES]; /* in the store */
	char template_id[NAME_BYTES],
		alias[NAME_BYTES];   /* as the API gives them; `alias` may be "" */
	uint64_t cpus, memory, disk; /* 0: the server's default */
	bool is_snapshot;            /* so its size is fixed */
	json_t *variables;           /* for each command; a reference, or NULL */
};

/* Reads the records of templates and snapshots, and checks the operator's aliases. */
MUST_CHECK int sources_load(struct server *server, struct err *err);
/* Refuses with 404 whatever the tenant may not see. It never pulls. */
MUST_CHECK int source_find(struct exchange *exchange, const char *name, struct source *source);
