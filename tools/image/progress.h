/* Progress on stderr: a live line on a terminal, a few lines elsewhere, none for a short job. */
#pragma once

#include "vmm/base/util.h"

struct progress {
	bool on_terminal, line_shown;
	uint64_t due;
};

void progress_init(struct progress *progress);
/* Cheap enough to call for every read. `percent` is -1 if unknown. */
void progress_update(struct progress *progress, unsigned files, uint64_t bytes, int percent);
/* Erases the live line. */
void progress_fini(struct progress *progress);
