/* --copy: the files that a sandbox starts with. vmm/keeper/loading.c is the other half. */
#pragma once

#include "vmm/client/start.h"

/* Finds what is wrong before anything has started. */
MUST_CHECK int loading_check(const struct sandbox_options *options, struct err *err);
/* For a launch with `loads_files`: copies them, and lets work begin. A failure removes it. */
MUST_CHECK int loading_finish(struct sandbox *sandbox, const struct sandbox_options *options,
			      struct err *err);
