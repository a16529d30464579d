/*
 * Giving a pulled manifest its layers. Each remote layer is served by its twin, a layer of this
 * host with the same origin, and by a new one for whatever the twin lacks.
 *
 * No other layer is shared, however many pages it has in common: a monitor is handed whole layers,
 * and must not get another sandbox's. Such pages are copied.
 */
#pragma once

#include "snapshot/staging.h"
#include "tools/remote/holdings.h"
#include "tools/remote/pieces.h"

/* Set the first three, and zero the rest. */
struct assembly {
	const struct remote_manifest *remote;
	struct staging *staging;
	struct transfer *transfer;

	struct holdings holdings;
	struct content content;    /* the result */
	struct page_mask *missing; /* for each chunk: the live pages that no twin has */
	struct page_mask *written; /* for each chunk: the pages that are in the new layers */
	uint64_t new_layer[CONTENT_MAX_LAYERS]; /* for each remote one: an id, or 0 for none */
	int fd[CONTENT_MAX_LAYERS];
	size_t fd_count;
};

/* Works out `content`, and pins the twins. Needs the store's lock. */
MUST_CHECK int assembly_plan(struct assembly *assembly, struct err *err);
/* Fills and flushes the new layers, from an earlier try, from this host or from the bucket. */
MUST_CHECK int assembly_fill(struct assembly *assembly, struct err *err);
/* Moves them into the store, with their checksums. Needs its lock, until a reference leads to
 * `content`. */
MUST_CHECK int assembly_deliver(struct assembly *assembly, struct err *err);
void assembly_free(struct assembly *assembly);
