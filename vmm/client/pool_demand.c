#include "vmm/client/pool_demand.h"

/* Claims this close together are a burst. */
#define BURST_NS (250 * NS_PER_MS)
#define IDLE_NS (10 * NS_PER_S)

void demand_resize(struct pool_demand *demand, uint64_t min, uint64_t max)
{
	demand->min = min;
	demand->max = max;
	demand->target = min;
	demand->shrink_due = 0;
}

static void press(struct pool_demand *demand, uint64_t now)
{
	demand->target = min_u64(demand->target + 1, demand->max);
	demand->pressed_until = now + BURST_NS;
	demand->shrink_due = demand->target > demand->min ? now + IDLE_NS : 0;
}

void demand_note_claim(struct pool_demand *demand, uint64_t left, uint64_t now)
{
	bool in_burst = demand->claims++ && now - demand->last_claim_ns < BURST_NS;

	demand->last_claim_ns = now;
	if (in_burst && 2 * left < demand->target)
		press(demand, now);
	else if (demand->shrink_due && in_burst)
		demand->shrink_due = now + IDLE_NS;
}

void demand_note_miss(struct pool_demand *demand, uint64_t now)
{
	demand->misses++;
	press(demand, now);
}

void demand_shrink_if_due(struct pool_demand *demand, uint64_t now)
{
	if (!demand->shrink_due || now < demand->shrink_due)
		return;
	demand->target = demand->min + (demand->target - demand->min) / 2;
	demand->shrink_due = demand->target > demand->min ? now + IDLE_NS : 0;
}
