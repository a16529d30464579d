/* Removing what no reference leads to, and checking what is left. */
#pragma once

#include "snapshot/store.h"

struct collection {
	uint64_t files, bytes; /* removed */
};

/*
 * Removes dead sandboxes, templates that are damaged or whose image has gone, and then every
 * manifest and layer that nothing needs. If a snapshot or image cannot be read, there is no
 * telling which layers it needs, so it removes no layer and fails, naming that one.
 * `thorough` also drops templates whose kernel or agent has changed, the oldest audit trails, and
 * the cache of builds.
 */
MUST_CHECK int store_collect(struct store *store, bool thorough, uint64_t lock_deadline,
			     struct collection *removed, struct err *err);
/* For housekeeping: gives up quietly if the store is busy for long, or damaged. */
void store_collect_if_free(struct store *store);

/* Calls `visit` with the path of each reference, until it returns other than 0. */
typedef int reference_visit_fn(void *context, const char *path);
int store_each_reference(const struct store *store, reference_visit_fn *visit, void *context);
/* "snapshot NAME", "image NAME" or "sandbox ID", and the command that removes it. */
void describe_reference(const char *path, struct err *what, struct err *removal);

/* A set of ids. Add them all, sort once, then ask. */
void id_set_add(struct buf *set, uint64_t id);
void id_set_sort(struct buf *set);
bool id_set_has(const struct buf *set, uint64_t id);
