/* Making snapshots outlive the host's boot. */
#pragma once

#include "snapshot/store.h"

/* Flushes its layers, then writes it with the durable mark. Needs the store's lock. */
MUST_CHECK int manifest_flush(const struct store *store, struct manifest *manifest,
			      struct err *err);

/* The same for a stored snapshot, and for the names that lead to it. Takes the lock itself. */
MUST_CHECK int snapshot_flush(struct store *store, uint64_t id, struct err *err);
