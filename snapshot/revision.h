/* Taking a turn at a stored manifest, to replace it with one that describes the same bytes. */
#pragma once

#include "snapshot/store.h"

struct revision {
	int store_lock, turn;
	struct manifest manifest;
};

/* Waits for whoever is revising it, and loads what they left. End it after a failure too. */
MUST_CHECK int revision_begin(struct revision *revision, struct store *store, uint64_t id,
			      struct err *err);
void revision_end(struct revision *revision);
#define SCOPED_REVISION __attribute__((cleanup(revision_end))) struct revision

/* Stores those lists of `set` that are not empty. */
MUST_CHECK int snapshot_note_working_set(struct store *store, uint64_t id,
					 const struct working_set *set, struct err *err);
