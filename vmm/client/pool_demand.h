/* How many sandboxes a pool keeps ready, and when it may start more. Times are on monotonic_ns. */
#pragma once

#include "vmm/base/util.h"

struct pool_demand {
	uint64_t min, max, target;
	uint64_t claims, misses;
	uint64_t last_claim_ns;
	uint64_t shrink_due;    /* 0 at the minimum */
	uint64_t pressed_until; /* till then it is running dry, and a refill cannot wait */
};

void demand_resize(struct pool_demand *demand, uint64_t min, uint64_t max);
/* `left` is how many are still ready. */
void demand_note_claim(struct pool_demand *demand, uint64_t left, uint64_t now);
void demand_note_miss(struct pool_demand *demand, uint64_t now);
void demand_shrink_if_due(struct pool_demand *demand, uint64_t now);
