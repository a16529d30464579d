/*
 * Each key's sandboxes across the fleet, by time of creation. A bucket lists in only one direction,
 * so each has an empty object for each order. An entry is only a hint: the deed decides.
 */
#pragma once

#include "tools/serve/fleet/deed.h"

/* Before its deed is first written, and before that is deleted. Both may be repeated. */
MUST_CHECK int roster_add(const struct hosted *sandbox, struct err *err);
MUST_CHECK int roster_remove(const struct hosted *sandbox, struct err *err);

struct roster_entry {
	char tenant[TENANT_NAME_BYTES], id[SANDBOX_ID_BYTES];
	uint64_t created_ns;
	uint64_t age_s; /* of the entry */
};

/* Stops the walk with a result other than 0, which that returns. */
typedef int roster_fn(void *context, const struct roster_entry *entry);
/* One key's, from those that were made at `from_ns` on. */
MUST_CHECK int roster_walk(const char *tenant, bool is_ascending, uint64_t from_ns,
			   roster_fn *visit, void *context, struct err *err);
/* Every key's, from the one that follows `after`, whose `tenant` is "" for the start. */
MUST_CHECK int roster_walk_all(const struct roster_entry *after, roster_fn *visit, void *context,
			       struct err *err);

/* As deed_look_up. An entry that has long had no deed is removed. */
MUST_CHECK int roster_look_up(struct server *server, const struct roster_entry *entry,
			      struct deed *deed, struct err *err);
