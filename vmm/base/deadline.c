#include "vmm/base/deadline.h"

#include <stdlib.h>

#include "vmm/base/util.h"

uint64_t deadline_scaled_ms(uint64_t ms)
{
	const char *setting = getenv(DEADLINE_SCALE_VARIABLE);
	double scale = setting ? strtod(setting, NULL) : 1;

	return scale > 0 && scale <= 1000 ? (uint64_t)((double)ms * scale) : ms;
}

uint64_t deadline_after_ms(uint64_t ms)
{
	return monotonic_ns() + deadline_scaled_ms(ms) * NS_PER_MS;
}
