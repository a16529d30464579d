/* Checkpoint, rollback and fork of a running sandbox. */
#pragma once

#include "vmm/client/sandbox.h"

struct checkpoint {
	uint64_t id, sealed_bytes;
	int hold; /* the connection that holds it, or -1 */
};

/* `name` may be NULL. With a hold, end with checkpoint_release or checkpoint_undo. */
MUST_CHECK int checkpoint_take(struct sandbox *sandbox, const char *name, enum control_hold hold,
			       struct checkpoint *checkpoint, struct err *err);
MUST_CHECK int checkpoint_release(struct checkpoint *checkpoint, struct err *err);
MUST_CHECK int checkpoint_undo(struct checkpoint *checkpoint, struct err *err);
/* Rolls back to a held one, and goes on holding it unless that fails. */
MUST_CHECK int checkpoint_revisit(struct checkpoint *checkpoint, struct err *err);

/* Returns once the guest has woken up in the snapshot `name`. */
/* For a guest that has booted and been checkpointed: records the template's working set. */
MUST_CHECK int checkpoint_rehearse(struct sandbox *sandbox, struct slice config, struct err *err);

MUST_CHECK int sandbox_rollback(struct sandbox *sandbox, const char *name, struct err *err);

/* Hears of each child: the sandbox, which is closed afterwards, or why it did not start. */
typedef void fork_report_fn(void *context, struct sandbox *child, const struct err *failure);

struct fork_options {
	size_t count;
	uint64_t ttl_ms; /* 0, or their own lifetime */
	bool ends_with_client;
};

/*
 * Starts children from one checkpoint. They inherit the parent's timers, policy and
 * network, but not its ports. A paused parent stays paused. It fails only if no child could start.
 */
MUST_CHECK int sandbox_fork(struct sandbox *parent, const struct fork_options *options,
			    fork_report_fn *report, void *context, struct err *err);
