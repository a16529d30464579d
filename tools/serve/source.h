/* What a key may start sandboxes from: the operator's images, and what is on its own shelf. */
#pragma once

#include "tools/serve/server.h"
#include "tools/serve/shelf.h"

struct source {
	char from[NAME_BYTES]; /* in the store */
	char template_id[NAME_BYTES],
		alias[NAME_BYTES];   /* as the API gives them; `alias` may be "" */
	uint64_t cpus, memory, disk; /* 0: the server's default */
	bool is_snapshot;            /* so its size is fixed */
	json_t *variables;           /* for each command, or NULL */
	struct version *version;     /* NULL for the operator's */
};

/* Reads the records of templates and snapshots, and checks the operator's aliases. */
MUST_CHECK int sources_load(struct server *server, struct err *err);
/*
 * Refuses with 404 whatever the tenant may not see. It asks no registry. `from` stays in the store
 * until source_release, even if its owner deletes it.
 */
MUST_CHECK int source_find(struct exchange *exchange, const char *name, struct source *source);
/* The same for one of the tenant's own snapshots only. */
MUST_CHECK int source_find_snapshot(struct exchange *exchange, const char *id,
				    struct source *source);
/* The same for what the operator offers only, without a refusal. */
bool source_find_offered(struct server *server, const char *name, struct source *source);
void source_release(struct source *source);
#define SCOPED_SOURCE __attribute__((cleanup(source_release))) struct source

/* Reads a name that the tenant gives to something of its own, which is never the operator's. */
MUST_CHECK int source_read_new_label(struct exchange *exchange, const char *text,
				     struct label *label);
