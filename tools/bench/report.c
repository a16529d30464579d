#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/text.h"

json_t *describe_host(void)
{
	bool counts = clock_counts_instructions();
	struct utsname system = {0};

	uname(&system);
	return json_pack("{s:s, s:s, s:I, s:b, s:s}", "arch", system.machine, "kernel",
			 system.release, "cpus", (json_int_t)sysconf(_SC_NPROCESSORS_ONLN),
			 "emulated", getenv("VMM_LAB") != NULL, "unit",
			 counts ? "M instructions" : "ms");
}

static const char *text_of(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static uint64_t count_of(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

static void print_series(const json_t *series, int indent)
{
	printf("%*s%-*s %9.2f %9.2f  %s\n", indent, "", 32 - indent, text_of(series, "name"),
	       json_real_value(json_object_get(series, "p50")),
	       json_real_value(json_object_get(series, "p99")), text_of(series, "unit"));
}

void print_report(const json_t *report)
{
	const json_t *host = json_object_get(report, "host"), *result, *phase;
	const char *unit = text_of(host, "unit");
	size_t i, j;

	printf("Image %s, %s of memory, %llu runs each. Figures are in %s.\n",
	       text_of(report, "image"), text_of(report, "memory"),
	       (unsigned long long)count_of(report, "runs"), unit);
	if (text_of(report, "waived"))
		printf("Without part of the jail: %s.\n", text_of(report, "waived"));
	if (json_is_true(json_object_get(host, "emulated")) && !strcmp(unit, "ms"))
		puts("This host is emulated, so its times say nothing about real ones: use vmm lab "
		     "--count.");
	json_array_foreach (json_object_get(report, "results"), i, result) {
		printf("\n%s %s", text_of(result, "scenario"), text_of(result, "variant"));
		if (count_of(result, "dirty_bytes"))
			printf(", %s dirtied, depth %llu",
			       format_size(count_of(result, "dirty_bytes")).text,
			       (unsigned long long)count_of(result, "depth"));
		if (count_of(result, "sealed_bytes"))
			printf(", %s sealed", format_size(count_of(result, "sealed_bytes")).text);
		if (count_of(result, "transfer_bytes"))
			printf(", %s each way",
			       format_size(count_of(result, "transfer_bytes")).text);
		printf("\n%42s %9s\n", "p50", "p99");
		print_series(result, 2);
		json_array_foreach (json_object_get(result, "phases"), j, phase)
			print_series(phase, count_of(result, "transfer_bytes") ? 2 : 4);
	}
}
