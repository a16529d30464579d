/* When each step of a start ended, on monotonic_ns. `vmm bench` turns them into a breakdown. */
#pragma once

#include "vmm/base/util.h"

enum phase {
	PHASE_PROGRAM,
	PHASE_KEEPER,
	PHASE_STORE,
	PHASE_JAIL,
	PHASE_RING,
	PHASE_MONITOR,
	PHASE_MEMORY,
	PHASE_VM,
	PHASE_DEVICES,
	PHASE_STATE,
	PHASE_WAKE,
	PHASE_COMMAND,
	PHASE_COUNT,
};

/* `vmm run` and `vmm fork` write this struct to the descriptor that the variable names, if it is
 * set. */
#define PHASES_FD_VARIABLE "VMM_PHASES_FD"

struct phases {
	uint64_t ended_ns[PHASE_COUNT];
};

static inline void phase_end(struct phases *phases, enum phase phase)
{
	phases->ended_ns[phase] = monotonic_ns();
}
