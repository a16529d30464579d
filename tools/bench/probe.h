/* Real times for the host's side, with the probe guest in the place of Linux. */
#pragma once

#include "tools/bench/bench.h"

#define PROBE_IMAGE "bench-probe"

struct probe {
	struct file_path kernel, floor;
	struct buf floor_words; /* its arguments, each ending with a NUL */
};

/* probe.c */
MUST_CHECK int probe_measure(struct bench *bench, struct err *err);

/* probe_files.c */

/* Makes an empty image, and a copy of the probe whose `true` dirties bench->pages. */
MUST_CHECK int probe_prepare(struct bench *bench, struct probe *probe, struct err *err);
/* Points the floor at the layers of the probe's template, which must exist by now. */
MUST_CHECK int probe_aim_floor(struct bench *bench, struct probe *probe, struct err *err);
