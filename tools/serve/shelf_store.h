/* Between shelf.c, which has the rules, and shelf_store.c, which has the files. */
#pragma once

#include "tools/serve/records.h"
#include "tools/serve/shelf.h"

#define VERSIONS_FOLDER "versions"

/* Borrows `record`. NULL if that is damaged. The only reference is the shelf's. */
struct version *shelf_insert(struct shelf *shelf, const char *id, json_t *record);
/* Sets `state` from its record. */
MUST_CHECK int version_read_state(struct version *version);
/* For one that is on no shelf. Its files stay. */
void version_free(struct version *version);
/* Takes each of its tags from the versions that were given it earlier. */
void version_take_tags(struct version *version);

bool shelf_store_has(const struct version *version);
/* Leaves envVars out of `record` afterwards. */
MUST_CHECK int shelf_store_save(const struct version *version, json_t *record, struct err *err);
/* Removes all that only this version needed. Its space is freed soon after. */
void shelf_store_discard(const struct version *version);
