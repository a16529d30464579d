#include "vmm/base/deadline.h"

#include <stdlib.h>

#include "vmm/base/text.h"
#include "vmm/base/util.h"

#define MOST_THOUSANDTHS 1000000

uint64_t deadline_scaled_ms(uint64_t ms)
{
	const char *setting = getenv(DEADLINE_SCALE_VARIABLE);
	uint64_t thousandths;

	if (!setting || parse_thousandths(setting, &thousandths) || !thousandths ||
	    thousandths > MOST_THOUSANDTHS)
		return ms;
	return ms / 1000 * thousandths + ms % 1000 * thousandths / 1000;
}

uint64_t deadline_after_ms(uint64_t ms)
{
	return monotonic_ns() + deadline_scaled_ms(ms) * NS_PER_MS;
}
