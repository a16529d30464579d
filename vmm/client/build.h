/* Making an image from another, by steps that run in a sandbox. docs/building.md has the rules. */
#pragma once

#include "vmm/client/exec.h"
#include "vmm/client/start.h"

enum build_step_kind {
	/* These change the disk, and are cached. */
	STEP_RUN,
	STEP_COPY,
	STEP_WORKDIR,
	STEP_INTERPRETER,
	/* These change only what follows. */
	STEP_ENV,
	STEP_USER,
	STEP_CHOWN,
	STEP_CHMOD,
	STEP_RERUN,
	STEP_TITLE,
	STEP_KIND_COUNT,
};

/* Each one's option, without the dashes. */
extern const char *const build_step_names[STEP_KIND_COUNT];

struct build_step {
	enum build_step_kind kind;
	const char *text; /* "" for one that takes no value */
};

/* NULL leaves what the base image has, and an empty text clears that. */
struct build_commands {
	const char *const *entrypoint, *const *cmd; /* each ends with NULL */
	const char *start, *ready;
	bool interpreter;  /* in place of those two */
	uint64_t ready_ms; /* 0: as it was */
};

struct build_plan {
	const char *name;
	struct sandbox_options sandbox; /* the base image, the machine and the network */
	const struct build_step *steps;
	size_t step_count;
	struct build_commands commands;
	uint64_t timeout_ms;     /* for each STEP_RUN; 0: none */
	const char *cache_scope; /* or NULL */
	bool no_cache;
	void (*step_ran)(const struct exec_result *result);
};

/* Names each step on stderr. The steps write to this process's stdout and stderr. */
MUST_CHECK int build_image(struct client *client, const struct build_plan *plan, struct err *err);
