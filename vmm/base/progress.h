/* Progress on stderr: a live line on a terminal, a few lines elsewhere, none for a short job. */
#pragma once

#include "vmm/base/util.h"

struct progress {
	bool on_terminal, line_shown;
	uint64_t due;
};

struct progress progress_begin(void);
/* Cheap enough to call for every read. */
bool progress_is_due(const struct progress *progress);
void progress_show(struct progress *progress, const char *format, ...) PRINTF_LIKE(2);
/* Erases the live line. */
void progress_end(struct progress *progress);
