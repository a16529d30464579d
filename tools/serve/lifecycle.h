/*
 * Starting, pausing, resuming and ending the server's sandboxes.
 *
 * The record says when a sandbox's time is up, and a timer here acts on it. One that is then to be
 * killed also has its keeper's --ttl, so it ends even if no server runs.
 */
#pragma once

#include "tools/serve/capacity.h"
#include "tools/serve/program.h"

/*
 * Runs `vmm create` with `options`, and takes the sandbox up with `record`, in the place that
 * `room` holds. Gives a reference.
 */
MUST_CHECK int lifecycle_create(struct server *server, struct reservation *room, json_t *record,
				const struct word_list *options, const char *from,
				struct hosted **sandbox, struct err *err);

/* Hears of each child, which it borrows, or of why one did not start. */
typedef void child_fn(void *context, struct hosted *child, const struct err *failure);
/* Fails only if none started. */
MUST_CHECK int lifecycle_fork(struct hosted *parent, uint64_t count, uint64_t seconds,
			      child_fn *report, void *context, struct err *err);

enum timeout_change {
	TIMEOUT_REPLACE,
	TIMEOUT_LENGTHEN,
};

/* From now. -EHOSTDOWN if it is paused. */
MUST_CHECK int lifecycle_set_timeout(struct hosted *sandbox, uint64_t seconds,
				     enum timeout_change change, struct err *err);
/* Resumes it for at least `seconds` and returns 1, or returns 0 if it runs. */
MUST_CHECK int lifecycle_resume(struct hosted *sandbox, uint64_t seconds, struct err *err);
/* Resumes one that the fleet has interrupted, for the rest of its time. */
MUST_CHECK int lifecycle_continue(struct hosted *sandbox, struct err *err);
/* -EEXIST if it is paused already. */
MUST_CHECK int lifecycle_pause(struct hosted *sandbox, struct err *err);
/* Pauses it, if it runs, and leaves it the rest of its time. Hold `turn`. */
MUST_CHECK int lifecycle_interrupt(struct hosted *sandbox, struct err *err);
MUST_CHECK int lifecycle_kill(struct hosted *sandbox, struct err *err);

/* How long it is kept once paused, or from now if it is paused. 0 is for ever. */
MUST_CHECK int lifecycle_set_retention(struct hosted *sandbox, uint64_t seconds, struct err *err);
/* Pauses or kills it, if hosted_due_ns has come. A failure is reported, and tried again later. */
void lifecycle_end_if_due(struct hosted *sandbox);

/*
 * Returns a connection to its keeper. A paused one is resumed if it resumes on traffic; otherwise
 * that, like one that has ended, is -EHOSTDOWN.
 */
MUST_CHECK int hosted_dial(struct hosted *sandbox, struct err *err);
struct dialer hosted_dialer(struct hosted *sandbox);
