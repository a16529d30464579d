/* Working out which pages of which chunks a snapshot uses, and where they are. */
#pragma once

#include "snapshot/chunk.h"
#include "snapshot/content.h"

/* Some pages of a chunk. */
struct page_mask {
	uint64_t word[CHUNK_MAX_PAGES / 64];
};

void mask_add(struct page_mask *mask, unsigned first, unsigned count);
unsigned mask_count(const struct page_mask *mask);
bool mask_covers(const struct page_mask *mask, const struct page_mask *other);
/* How many pages from `first` on, up to `most`, are all in it (*is_in) or all out. */
unsigned mask_span(const struct page_mask *mask, unsigned first, unsigned most, bool *is_in);

/* Walks two maps of one layer together, in pieces that lie within one extent of each. */
struct overlap {
	const struct extent_map *map_a, *map_b;
	struct extent a, b;
};

#define FOR_EACH_OVERLAP(name, one, other)                                                         \
	for (struct overlap name = {.map_a = (one), .map_b = (other)}; overlap_next(&(name));)
bool overlap_next(struct overlap *overlap);

/* Fills a map for each layer, which has data just where the content uses that layer. */
MUST_CHECK int find_live_pages(const struct content *content, struct extent_map *live);
void free_maps(struct extent_map *maps, size_t count);

/* A run of a chunk's pages in a file. */
struct place {
	uint32_t file; /* the index of its map */
	uint32_t file_page;
	uint16_t chunk_page, count;
};

/* Chunk maps turned round: chunk C has the places from start[C] up to start[C + 1]. */
struct places {
	struct place *place;
	size_t *start;
};

MUST_CHECK int places_init(struct places *places, const struct extent_map *maps, size_t map_count,
			   uint32_t chunk_count);
void places_free(struct places *places);

/* Reads into `pages` what the files have of a chunk, and adds that to `got`. */
MUST_CHECK int places_read(const struct places *places, uint32_t chunk, const int *fds,
			   uint8_t *pages, struct page_mask *got);
/* Writes the pages in `mask` wherever they belong, but for files whose descriptor is -1. */
MUST_CHECK int places_write(const struct places *places, uint32_t chunk, const int *fds,
			    const uint8_t *pages, const struct page_mask *mask);
