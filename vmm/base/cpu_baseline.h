/* The names of the CPUs that a guest can be given; see docs/cpu-baselines.md. */
#pragma once

#include "vmm/base/err.h"

#define CPU_BASELINE_VARIABLE "VMM_CPU_BASELINE"

/* Snapshots and the names of templates hold these numbers. */
enum cpu_baseline {
	BASELINE_HOST = 0,
	BASELINE_V2 = 2,
	BASELINE_V3 = 3,
	BASELINE_V4 = 4,
};

const char *cpu_baseline_name(enum cpu_baseline baseline);
/* `source` is the option or variable that gave `text`, for the message. */
MUST_CHECK int cpu_baseline_parse(const char *source, const char *text, enum cpu_baseline *baseline,
				  struct err *err);
