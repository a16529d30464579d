/* What the files behind shelves.h share. */
#pragma once

#include "tools/serve/fleet/shelves.h"
#include "tools/serve/shelf_store.h"

/* Members that a version's record has in a fleet. */
#define MEMBER_FLEET "fleet"
#define MEMBER_HOST "host" /* that makes it, or made it */
#define MEMBER_DIGEST "digest"
#define MEMBER_HAS_VARIABLES "hasVariables"

/* Hold the lock. Whether the bucket may still have what removed versions pushed. */
bool mirror_has_discards(const struct shelf *shelf);

/* The folder that it has, in the bucket and in the store. */
const char *copy_folder(const struct version *version);
/* Removes all that a version has pushed. */
MUST_CHECK int copy_unpush(const char *folder, const char *stored, struct err *err);
void copies_evict(struct server *server);
