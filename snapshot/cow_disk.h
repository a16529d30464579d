/*
 * A sandbox's disk: a private top file over a view. The top is sparse and keeps each page at the
 * disk's own offset. Which of its pages count is known only here, never from its holes.
 */
#pragma once

#include "snapshot/view.h"
#include "vmm/base/pageset.h"
#include "vmm/hw/disk.h"

struct cow_disk {
	struct disk disk; /* disk.write_fd is the top, and is owned */
	const struct view *view;
	struct pageset changed;   /* since the last checkpoint */
	struct pageset discarded; /* the changed pages that are now zeros */
};

/* Takes `top_fd`, an empty file, even when it fails. */
MUST_CHECK int cow_disk_init(struct cow_disk *cow, const struct view *view, int top_fd);
void cow_disk_fini(struct cow_disk *cow);

/* What lies past the end of the view reads as zeros. */
MUST_CHECK int cow_disk_grow(struct cow_disk *cow, uint64_t bytes);

/* Lists what changed, with the top as layer 0. Returns whether the top holds any of it. */
bool cow_disk_list_changes(const struct cow_disk *cow, struct extent_map *changes);
/* Forgets all changes: the view now has them, or they are being rolled back. */
void cow_disk_forget_changes(struct cow_disk *cow);
