/*
 * The monitor's half of a snapshot chain: a running guest's memory and disk, as private tops over
 * one view. It works on descriptors alone. chain.h is the other half, and makes those descriptors.
 */
#pragma once

#include "snapshot/attached_disk.h"
#include "snapshot/cow_disk.h"
#include "snapshot/memory.h"

/* What a checkpoint found. In each map, layer 0 is that space's new layer. */
struct changes {
	struct extent_map map[SPACE_WRITABLE_COUNT];
	bool top_sealed; /* the disk's top has data, and its writer has closed it */
};

void changes_free(struct changes *changes);

struct live {
	struct view view;
	struct memory memory;
	struct cow_disk disk;
	bool top_has_leftovers;
	size_t attached_count;
	struct attached_disk attached[MAX_ATTACHMENTS];
};

/*
 * Each call that takes a content leaves it empty, and takes `fds`: the layers that the view
 * lacks, and then a top if one is needed.
 */
MUST_CHECK int live_init(struct live *live, struct ram *ram, struct manifest *manifest,
			 struct frame_fds *fds, struct err *err);
void live_fini(struct live *live);

/* The rest need the guest stopped, its devices drained and KVM's log merged into ram->dirty. */

/* Writes the changed memory to `layer_fd`. Follow success with live_commit or live_abort. */
MUST_CHECK int live_seal(struct live *live, int layer_fd, struct changes *changes, struct err *err);
MUST_CHECK int live_commit(struct live *live, struct content *content, struct frame_fds *fds,
			   struct err *err);
/* Carries on as if there had been no checkpoint. `fds` returns the top, if that was sealed. */
MUST_CHECK int live_abort(struct live *live, struct frame_fds *fds, struct err *err);

/* `same_bytes` says that `content` is the view's own snapshot, perhaps compacted since. */
MUST_CHECK int live_rollback(struct live *live, struct content *content, struct frame_fds *fds,
			     bool same_bytes, struct err *err);
/* Frees the disk writes that a rollback dropped. Call it before the disk is written again. */
void live_trim_top(struct live *live);
