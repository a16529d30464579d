#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/text.h"

void result_add(struct result *result, const char *series, uint64_t ns)
{
	size_t i = 0;

	while (i < result->count && strcmp(result->series[i].name, series) != 0)
		i++;
	if (i == MAX_SERIES)
		return;
	result->count = max_u64(result->count, i + 1);
	result->series[i].name = series;
	buf_append(&result->series[i].samples, &ns, sizeof(ns));
}

static int ascending(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

/* The nearest-rank percentile, in millions of the clock's nanoseconds. */
static double percentile(const uint64_t *sorted, size_t count, size_t percent)
{
	size_t rank = (count * percent + 99) / 100;

	return (double)sorted[rank - 1] / (double)NS_PER_MS;
}

static json_t *summarise_series(struct series *series)
{
	uint64_t *samples = (uint64_t *)series->samples.data;
	size_t count = series->samples.len / sizeof(*samples);

	if (!count)
		return NULL;
	qsort(samples, count, sizeof(*samples), ascending);
	return json_pack("{s:s, s:f, s:f}", "name", series->name, "p50",
			 percentile(samples, count, 50), "p99", percentile(samples, count, 99));
}

json_t *result_summarise(struct result *result)
{
	json_t *summary = result->count ? summarise_series(&result->series[0]) : NULL;
	json_t *phases = json_array();

	for (size_t i = 0; i < result->count; i++) {
		if (i)
			json_array_append_new(phases, summarise_series(&result->series[i]));
		buf_free(&result->series[i].samples);
	}
	json_object_update_new(summary,
			       json_pack("{s:s, s:I, s:I, s:o, s:o}", "scenario", result->scenario,
					 "dirty_bytes", (json_int_t)result->dirty_bytes, "depth",
					 (json_int_t)result->depth, "sealed_bytes",
					 result->sealed_bytes
						 ? json_integer((json_int_t)result->sealed_bytes)
						 : json_null(),
					 "phases", phases));
	if (result->transfer_bytes)
		json_object_set_new(summary, "transfer_bytes",
				    json_integer((json_int_t)result->transfer_bytes));
	return summary;
}

json_t *describe_host(void)
{
	const char *clock = getenv("VMM_LAB_CLOCK");
	bool counts = clock && !strcmp(clock, "instructions");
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
	printf("%*s%-*s %9.2f %9.2f\n", indent, "", 32 - indent, text_of(series, "name"),
	       json_real_value(json_object_get(series, "p50")),
	       json_real_value(json_object_get(series, "p99")));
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
		printf("\n%s", text_of(result, "scenario"));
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
