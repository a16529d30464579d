/*
 * The file for the next checkpoint's memory, made ready ahead of time. Most of the cost of writing
 * a page is the kernel finding room for it, and that need not happen while the guest is stopped.
 */
#pragma once

#include "snapshot/extents.h"

/* Enough for a typical command. */
#define SPARE_MAX_PAGES 832

/* Zero-initialise it. */
struct spare {
	uint8_t *mapping; /* shared, of the file's start */
	uint64_t pages, ready_pages;
	uint64_t recent_pages[2]; /* of the last checkpoints, which size the next spare */
	bool filling;
};

/*
 * Whether this file's file system is one of those where a shared mapping is safe. One that copies
 * on write can run out of room under it, which is a SIGBUS. On overlayfs a lease does not see it.
 */
bool spare_may_map(int fd);

/* Call it once, before any other, while signal handlers can still be set. */
void spare_catch_faults(void);
/* Borrows `fd`, an empty file. If anything fails, the checkpoint is merely slower. */
void spare_begin(struct spare *spare, int fd);
/* Does a short slice of the work. Call it while spare->filling. */
void spare_fill(struct spare *spare);
/* Copies the pages of `changes` that it is ready for from `ram`, and returns how many, or 0. */
uint64_t spare_store(struct spare *spare, const struct extent_map *changes, const uint8_t *ram);
/* Unmaps it, and cuts the file to `used_pages`. */
MUST_CHECK int spare_end(struct spare *spare, int fd, uint64_t used_pages);
