/* The archives that a key has uploaded for COPY. The host never looks inside one. */
#pragma once

#include "tools/serve/server.h"
#include "tools/serve/tenant.h"

/* Before the first request. It removes those that were cut short. */
MUST_CHECK int uploads_load(struct server *server, struct err *err);

/* The caller's own name for an archive: up to 128 hex digits. */
bool upload_hash_is_valid(const char *hash);
/* Checks the signature of a URL for an upload, and sets the tenant. */
MUST_CHECK int upload_authorize(struct exchange *exchange);
/* Gives one a second path in the store, where newer uploads cannot displace it. */
MUST_CHECK int upload_link(const struct server *server, const struct tenant *tenant,
			   const char *hash, const char *path);

/* Removes a folder of the store that holds only files. */
void folder_remove(const struct store *store, const char *folder);
