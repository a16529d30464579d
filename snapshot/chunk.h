/*
 * Chunks: the runs of pages that a bucket stores, each named by its SHA-256. A chunk map says where
 * a layer's pages are among them. It is an extent map whose layers are indexes into a chunk table.
 */
#pragma once

#include "snapshot/extents.h"

#define CHUNK_HASH_BYTES 32
#define CHUNK_MAX_PAGES 256

/* In a chunk map, for pages that are in no chunk and are not known to be zeros. */
#define EXTENT_UNKNOWN EXTENT_UNCHANGED

struct chunk {
	uint8_t hash[CHUNK_HASH_BYTES];
	uint32_t pages;
};

/* A set, in the order of first mention. Zero-initialise it. Running out of memory sets `failed`. */
struct chunk_table {
	struct chunk *chunk;
	uint32_t count, capacity;
	uint32_t *slot; /* twice `capacity` of them, each 0 or an index plus 1 */
	uint64_t seed;
	bool failed;
};

void chunk_table_free(struct chunk_table *table);
#define SCOPED_CHUNK_TABLE __attribute__((cleanup(chunk_table_free))) struct chunk_table

/* Both return an index, or else EXTENT_UNKNOWN. */
uint32_t chunk_table_add(struct chunk_table *table, const struct chunk *chunk);
uint32_t chunk_table_find(const struct chunk_table *table, const struct chunk *chunk);

void chunk_table_encode(const struct chunk_table *table, struct buf *out);
/* Into an empty table. */
MUST_CHECK int chunk_table_decode(struct chunk_table *table, struct slice bytes);

/* Checks that it covers exactly `pages`, and that each extent lies inside its chunk. */
MUST_CHECK int chunk_map_decode(struct extent_map *map, struct slice bytes,
				const struct chunk_table *table, uint64_t pages);
/* Makes `map` refer to `to`, which gains the chunks that it lacks. */
void chunk_map_move(struct extent_map *map, const struct chunk_table *from, struct chunk_table *to);
/* Extends `to` with what `from` says of `count` pages from `first` on. */
void chunk_map_copy(struct extent_map *to, const struct extent_map *from, uint64_t first,
		    uint64_t count);
