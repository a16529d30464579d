/*
 * The keeper's half of a snapshot chain: the snapshot that a sandbox stands on, and the files that
 * lead to the next one. It believes nothing that the other half, live.h, reports without a check.
 * Every call but chain_fini needs the store's lock.
 */
#pragma once

#include "snapshot/live.h"

struct chain {
	struct store *store;
	struct store_path folder; /* the sandbox's */
	struct manifest head;
	bool has_moved;  /* by a checkpoint or a rollback, since it began */
	uint64_t top_id; /* the layer that the disk's top will become */
	int top_fd;      /* read-only */
	uint64_t memory_layer_id;
	uint64_t disk_bytes; /* starts as the head's; its owner raises it when the disk grows */

	/* A snapshot being compacted, as it was before. Later ones can then share the result. */
	uint64_t compacting_id;
	struct content uncompacted;
	bool compacted;
};

/* What the other half needs to follow a step. */
struct handover {
	struct buf manifest;
	struct frame_fds fds;
};

void handover_free(struct handover *handover);
#define SCOPED_HANDOVER __attribute__((cleanup(handover_free))) struct handover

/* Takes `start`, which `anchor_id` keeps from collection: its own id, or its image's. */
MUST_CHECK int chain_init(struct chain *chain, struct store *store, struct store_path folder,
			  struct manifest *start, uint64_t anchor_id, struct handover *handover,
			  struct err *err);
void chain_fini(struct chain *chain);

/*
 * Returns the file for live_seal, and may be called long before that, without the lock. Once every
 * copy of the descriptor is closed, publish or abort.
 */
MUST_CHECK int chain_begin_checkpoint(struct chain *chain, struct err *err);
/*
 * `next` comes from manifest_begin_child, with its machine state filled in. Success makes it the
 * head, and the target of the new `reference` unless that is NULL. A failure changes nothing.
 */
MUST_CHECK int chain_publish(struct chain *chain, struct manifest *next,
			     const struct changes *changes, const char *reference,
			     struct handover *handover, struct err *err);
/* Leaves in `fds` what live_abort needs. */
void chain_abort_checkpoint(struct chain *chain, bool top_sealed, struct frame_fds *fds);

/* Checks that `target` fits this sandbox and opens its layers. Changes nothing. */
MUST_CHECK int chain_prepare_rollback(struct chain *chain, const struct manifest *target,
				      struct handover *handover, struct err *err);
/* Takes `target` as the head. */
MUST_CHECK int chain_finish_rollback(struct chain *chain, struct manifest *target, struct err *err);

/* The disk space of the files that the other half can write. It needs no lock. */
uint64_t chain_unsealed_bytes(const struct chain *chain);

/* Call these around a compaction of the head by another process. They need no lock. */
void chain_compaction_started(struct chain *chain);
void chain_compaction_ended(struct chain *chain);
