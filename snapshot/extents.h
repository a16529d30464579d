/* Where each page of a memory or a disk is: an ordered run of extents that leaves no gap. */
#pragma once

#include "vmm/base/buf.h"

/* Values of extent.layer that name no layer. */
#define EXTENT_ZERO UINT32_MAX
#define EXTENT_UNCHANGED (UINT32_MAX - 1) /* only in a checkpoint's list of changes */

struct extent {
	uint32_t first, count; /* pages */
	uint32_t layer;        /* an index into the owner's list of layers */
	uint32_t file_page;
};

/* Zero-initialise it. Running out of memory sets `failed`. */
struct extent_map {
	struct extent *extent;
	size_t count, capacity;
	uint32_t pages;
	bool failed;
};

static inline bool extent_has_data(const struct extent *extent)
{
	return extent->layer < EXTENT_UNCHANGED;
}

static inline uint32_t extent_end(const struct extent *extent)
{
	return extent->first + extent->count;
}

/* Adds `count` pages at the end, joining them to the last extent where they continue it. */
void extents_append(struct extent_map *map, uint64_t count, uint32_t layer, uint64_t file_page);
void extents_free(struct extent_map *map);

uint64_t extents_data_pages(const struct extent_map *map);
/* The part of the extent at `page` that starts there and stops at `end` or sooner. Past the end of
 * the map there are zeros. */
struct extent extents_at(const struct extent_map *map, uint64_t page, uint64_t end);

/* Twelve bytes an extent: count, layer and file page, each a little-endian u32. */
void extents_encode(const struct extent_map *map, struct buf *out);
/* Checks only the shape. What the layer numbers mean is for the caller to check. */
MUST_CHECK int extents_decode(struct extent_map *map, struct slice bytes);
