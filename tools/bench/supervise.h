/* Keeping a benchmark apart from the user's sandboxes, and leaving nothing behind. */
#pragma once

#include "tools/bench/bench.h"

/* private_store.c: makes it inside the user's, and points bench->client and VMM_HOME at it. */
MUST_CHECK int private_store_open(struct bench *bench, struct err *err);
void private_store_remove(struct bench *bench);

/*
 * supervise.c. Goes on in a child, whose own children are all ours to end. The parent passes
 * signals on, and exits as the child does.
 */
MUST_CHECK int supervisor_begin(struct err *err);
/*
 * Runs `job` in a child, and then ends every process that it has left. Its results are added to
 * `summaries`, unless it fails. -EINTR after a signal.
 */
MUST_CHECK int supervise(struct bench *bench, int (*job)(struct bench *bench, struct err *err),
			 json_t *summaries, struct err *err);
/* Dies of the signal, if one has come. */
void supervisor_end(void);

/* plan.c */
struct plan {
	uint64_t scenarios, workloads; /* a bit for each */
	const char *const *command;    /* in place of `true`; may be NULL */
	bool shows_progress;
};

/* Fills the report's results, and its lists of what was skipped and what failed. */
MUST_CHECK int plan_run(struct bench *bench, const struct plan *plan, json_t *report,
			struct err *err);
