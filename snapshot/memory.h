/*
 * Guest RAM as a private top over a view: sealing what changed, and undoing that.
 * The guest must be stopped, and KVM's log merged into ram->dirty, for all but memory_release.
 */
#pragma once

#include "snapshot/spare.h"
#include "snapshot/view.h"
#include "vmm/hw/ram.h"

struct memory {
	struct ram *ram;
	struct view *view;
	/* Given back by the guest since the last checkpoint: zeros, unless also in ram->dirty. */
	struct pageset freed;
	/* Sealed before. KVM has these mapped already, so it logs them only for a real write. */
	struct pageset sealed;
	struct spare spare; /* if begun, it is the file that memory_seal will be given */
};

MUST_CHECK int memory_init(struct memory *memory, struct ram *ram, struct view *view);
void memory_fini(struct memory *memory);

const struct extent_map *memory_map_of(const struct memory *memory);
/* Maps the pages from the extent's first up to `end`, as if it went on that far. */
MUST_CHECK int memory_map_extent(struct memory *memory, const struct extent *extent, uint64_t end);
/* ram->dirty as a page list, which stops once it is too long to be sound. The guest may run. */
void memory_list_touched(struct memory *memory, bool only_changed, struct buf *list);

/* Frees pages that the guest does not use. Merge KVM's log first, or they are read again later. */
void memory_release(struct memory *memory, struct page_run pages);

/* Writes the pages that differ from the view to `fd`, and lists them in `changes` as layer 0. */
MUST_CHECK int memory_seal(struct memory *memory, int fd, struct extent_map *changes);
/* Call this once the view holds what memory_seal wrote. */
void memory_commit(struct memory *memory);

/* Rollback, in two steps: before the view switches to `target`, and after. */
void memory_mark_differences(struct memory *memory, const struct content *target);
MUST_CHECK int memory_revert(struct memory *memory);
