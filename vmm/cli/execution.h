/* What run, exec and attach share: turning options into a command, and showing its result. */
#pragma once

#include "vmm/cli/cli.h"
#include "vmm/client/exec_json.h"

/* Checks an --env, and gives a bare NAME the value that it has here. */
MUST_CHECK int complete_variable(const char **variable, struct err *err);

/* The result's memory lasts until the program exits. */
MUST_CHECK int read_exec_options(const struct arguments *arguments, struct exec_options *options,
				 struct err *err);

/*
 * Prints it as --json asks, adding the members of `extra`, which it takes. Returns the status.
 * `sandbox` is the id of one that lasts, or NULL.
 */
MUST_CHECK int show_result(const struct arguments *arguments, const struct exec_result *result,
			   const char *sandbox, json_t *extra, struct err *err);
