/*
 * A set of page numbers. It is a bitmap with a summary on top, in memory that is touched only
 * where pages are, so that walking and clearing it cost what it holds and not what it could hold.
 */
#pragma once

#include "vmm/base/util.h"

struct pageset {
	uint64_t pages;
	uint64_t *words;
	uint64_t *summary; /* a clear bit means that the word is zero */
};

struct page_run {
	uint64_t first, count;
};

MUST_CHECK int pageset_init(struct pageset *set, uint64_t pages);
/* Makes room for `pages`, keeping the members. A failure changes nothing. */
MUST_CHECK int pageset_grow(struct pageset *set, uint64_t pages);
void pageset_fini(struct pageset *set);

/* Ranges must lie within the set. */
void pageset_add(struct pageset *set, uint64_t first, uint64_t count);
void pageset_remove(struct pageset *set, uint64_t first, uint64_t count);
/* Adds a plain bitmap whose bit 0 stands for `first`, a multiple of 64. */
void pageset_add_bitmap(struct pageset *set, uint64_t first, const uint64_t *bits, size_t words);
void pageset_clear(struct pageset *set);

static inline bool pageset_has(const struct pageset *set, uint64_t page)
{
	return set->words[page / 64] >> (page % 64) & 1;
}

/* Moves `run` to the next run of members after it. Start with a zeroed run. */
bool pageset_next(const struct pageset *set, struct page_run *run);
/* How many pages from `first` on, up to `limit`, are all in the set or all outside it. */
uint64_t pageset_span(const struct pageset *set, uint64_t first, uint64_t limit);
