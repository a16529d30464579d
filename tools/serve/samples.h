/* A sandbox's use of CPU, memory and disk. It is measured only when someone asks. */
#pragma once

#include "tools/serve/hosted.h"

#define SAMPLES_KEPT 120
#define MAX_SAMPLED_AT_ONCE 100

struct sample {
	uint64_t time_ns;
	double cpu_percent; /* of all its vCPUs */
	uint64_t memory_used, memory_total, memory_cached, disk_used, disk_total;
};

/*
 * Adds a sample for each that runs, unless it has one from the last second. Wakes nothing. A guest
 * that does not answer soon gets none. -ENOTSUP if one's agent is too old for it.
 */
MUST_CHECK int samples_take(struct hosted *const *sandboxes, size_t count, struct err *err);
/* Copies them, the oldest first, and returns how many. */
size_t samples_read(struct hosted *sandbox, struct sample samples[SAMPLES_KEPT]);
