/* What each step of a build does, and what its result depends on. */
#pragma once

#include "vmm/client/build.h"
#include "vmm/client/copy.h"

/* What the steps so far mean for the next. */
struct build_scope {
	struct buf config;        /* the new image's */
	struct buf variables;     /* pointers to the text of each STEP_ENV */
	const char *base_user;    /* or NULL */
	const char *owner, *mode; /* for the next STEP_COPY, or NULL */
	const char *title;        /* the latest STEP_TITLE, or NULL */
	bool ignores_cache;
};

/* Finds what mistakes it can before anything has run. */
MUST_CHECK int build_steps_check(const struct build_plan *plan, struct err *err);

/* Comes first for every step. Returns whether there is also something to do in a sandbox. */
bool build_step_enter(struct build_scope *scope, const struct build_step *step);
/* Comes last. */
void build_step_leave(struct build_scope *scope, const struct build_step *step);

/* Adds what the result depends on. `tree` is a host path whose content it also does, or "". */
MUST_CHECK int build_step_describe(const struct build_scope *scope, const struct build_step *step,
				   struct buf *description, char tree[PATH_MAX], struct err *err);
MUST_CHECK int build_step_run(const struct build_scope *scope, const struct build_step *step,
			      const struct build_plan *plan, const struct dialer *dialer,
			      struct err *err);
