/*
 * Cutting layers into chunks. Only pages that are in use and in no chunk yet are read.
 *
 * An aligned window of 256 pages that is mostly such pages becomes one chunk, so equal layers give
 * equal chunks. The rest are packed together. No chunk mixes layers, since a layer that tenants
 * share must not come to need one that holds the pages of a single tenant.
 */
#pragma once

#include "snapshot/view.h"
#include "tools/remote/pieces.h"
#include "tools/remote/transfer.h"

/* Zero-initialise it. Its layers are open, so it holds no lock between calls. */
struct cut {
	struct store *store;
	struct view view;
	struct chunk_table chunks;
	uint64_t origin[CONTENT_MAX_LAYERS];
	struct extent_map live[CONTENT_MAX_LAYERS], map[CONTENT_MAX_LAYERS];
};

/* Needs the store's lock. Close it after a failure too. */
MUST_CHECK int cut_open(struct cut *cut, struct store *store, const struct content *content,
			struct err *err);
void cut_close(struct cut *cut);

/*
 * Puts every live page in a chunk, and updates the sidecars. Pages move out of the chunks in
 * `lost`, and of those that are mostly dead.
 */
MUST_CHECK int cut_layers(struct cut *cut, const struct chunk_table *lost,
			  struct transfer *transfer, struct err *err);

/* Replaces the chunks, chunk maps and origins of `remote`. */
MUST_CHECK int cut_describe(const struct cut *cut, struct remote_manifest *remote, struct err *err);
