/*
 * What is known of the chunks that a layer's pages came from or went into: layers/ID.chunks. It
 * only spares work, so it may be absent, and it never says what a bucket holds. Callers hold the
 * store's lock.
 */
#pragma once

#include "snapshot/chunk.h"
#include "snapshot/store.h"

#define SIDECAR_SUFFIX ".chunks"
/* A link whose text is the URL of the last remote manifest that named those chunks. */
#define WITNESS_SUFFIX ".seen"

struct sidecar {
	uint64_t origin; /* the layer's id on the host that first wrote it */
	struct chunk_table chunks;
	struct extent_map map;
};

void sidecar_free(struct sidecar *sidecar);
#define SCOPED_SIDECAR __attribute__((cleanup(sidecar_free))) struct sidecar

/* False if it has none that is sound. Every page is then unknown, and the layer its own origin. */
bool sidecar_read(const struct store *store, struct layer layer, struct sidecar *sidecar);
/* Into one that is all zeros. Free it after a failure too. */
MUST_CHECK int sidecar_decode(struct sidecar *sidecar, struct slice bytes, uint64_t pages);

/* `map` refers to `chunks`, which may have others too. A failure leaves the former sidecar. */
void sidecar_write(const struct store *store, uint64_t layer_id, uint64_t origin,
		   const struct chunk_table *chunks, const struct extent_map *map);
