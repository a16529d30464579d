#include "vmm/base/cpu_baseline.h"

static const char *const names[] = {
	[BASELINE_HOST] = "host",
	[BASELINE_V2] = "x86-64-v2",
	[BASELINE_V3] = "x86-64-v3",
	[BASELINE_V4] = "x86-64-v4",
};

const char *cpu_baseline_name(enum cpu_baseline baseline)
{
	return names[baseline];
}

int cpu_baseline_parse(const char *source, const char *text, enum cpu_baseline *baseline,
		       struct err *err)
{
	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		if (names[i] && !strcmp(names[i], text)) {
			*baseline = (enum cpu_baseline)i;
			return 0;
		}
	}
	return err_set(err, EINVAL,
		       "%s needs host, x86-64-v2, x86-64-v3 or x86-64-v4, not '%.100s'", source,
		       text);
}
