/* Samples, and their summary as JSON. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/bench/bench.h"

static const struct {
	const char *timed, *counted;
	double divisor;
} units[] = {
	[UNIT_CLOCK] = {"ms", "M instructions", 1e6},
	[UNIT_CLOCK_PER_BYTE] = {"ns/byte", "instructions/byte", 1},
	[UNIT_CLOCK_PER_OPERATION] = {"us/operation", "k instructions/operation", 1e3},
	[UNIT_BYTES] = {"MiB", "MiB", MIB},
	[UNIT_COUNT] = {"count", "count", 1},
	[UNIT_RATIO] = {"times", "times", 1},
	[UNIT_PERCENT_OF_CPU] = {"% of a CPU", "% of 1 G instructions/s", 1},
};

bool clock_counts_instructions(void)
{
	const char *clock = getenv("VMM_LAB_CLOCK");

	return clock && !strcmp(clock, "instructions");
}

struct result *result_begin(struct bench *bench, const char *variant, ...)
{
	struct result *result = calloc(1, sizeof(*result));
	va_list arguments;

	if (!result)
		abort();
	va_start(arguments, variant);
	if (variant)
		vsnprintf(result->variant, sizeof(result->variant), variant, arguments);
	va_end(arguments);
	result->subject = "vmm";
	*(bench->results ? bench->results_end : &bench->results) = result;
	bench->results_end = &result->next;
	return result;
}

static struct series *find_series(struct result *result, const char *name)
{
	for (size_t i = 0; i < result->count; i++)
		if (!strcmp(result->series[i].name, name))
			return &result->series[i];
	return NULL;
}

void result_add_as(struct result *result, const char *name, enum unit unit, double value)
{
	struct series *series = find_series(result, name);

	if (!series) {
		if (result->count == MAX_SERIES)
			abort();
		series = &result->series[result->count++];
		*series = (struct series){.name = name, .unit = unit};
	}
	buf_append(&series->samples, &value, sizeof(value));
}

void result_add(struct result *result, const char *series, uint64_t ns)
{
	result_add_as(result, series, UNIT_CLOCK, (double)ns);
}

void result_note(struct result *result, const char *format, ...)
{
	char note[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(note, sizeof(note), format, arguments);
	va_end(arguments);
	buf_append(&result->notes, note, strlen(note) + 1);
}

static int ascending(const void *a, const void *b)
{
	double left = *(const double *)a, right = *(const double *)b;

	return (left > right) - (left < right);
}

/* By nearest rank. */
static double percentile(struct series *series, unsigned percent)
{
	double *samples = (double *)series->samples.data;
	size_t count = series->samples.len / sizeof(*samples);

	if (!count)
		return 0;
	qsort(samples, count, sizeof(*samples), ascending);
	return samples[max_u64((count * percent + 99) / 100, 1) - 1];
}

double result_percentile(struct result *result, const char *name, unsigned percent)
{
	struct series *series = find_series(result, name);

	return series ? percentile(series, percent) : 0;
}

static json_t *summarise_series(struct series *series)
{
	double divisor = units[series->unit].divisor;

	return json_pack("{s:s, s:f, s:f, s:s, s:I}", "name", series->name, "p50",
			 percentile(series, 50) / divisor, "p99", percentile(series, 99) / divisor,
			 "unit",
			 clock_counts_instructions() ? units[series->unit].counted
						     : units[series->unit].timed,
			 "samples", (json_int_t)(series->samples.len / sizeof(double)));
}

static json_t *summarise(const struct bench *bench, struct result *result)
{
	json_t *summary = summarise_series(&result->series[0]);
	json_t *phases = json_array(), *notes = json_array();
	const char *text = (const char *)result->notes.data;

	for (size_t i = 1; i < result->count; i++)
		json_array_append_new(phases, summarise_series(&result->series[i]));
	for (size_t at = 0; at < result->notes.len; at += strlen(text + at) + 1)
		json_array_append_new(notes, json_string(text + at));
	json_object_update_new(
		summary,
		json_pack("{s:s, s:s, s:s, s:s, s:I, s:I, s:o, s:o, s:o}", "scenario",
			  bench->scenario->name, "subject", result->subject, "variant",
			  result->variant, "workload", bench->workload->name, "dirty_bytes",
			  (json_int_t)result->dirty_bytes, "depth", (json_int_t)result->depth,
			  "sealed_bytes",
			  result->sealed_bytes ? json_integer((json_int_t)result->sealed_bytes)
					       : json_null(),
			  "phases", phases, "notes", notes));
	/* So that it still says what it is in a report that joins several. */
	json_object_update_new(
		summary, json_pack("{s:s, s:s, s:s, s:s?, s:b, s:s}", "image", bench->image,
				   "memory", bench->memory, "cpus", bench->cpus, "waived",
				   bench->waived, "emulated", getenv("VMM_LAB") != NULL, "clock",
				   clock_counts_instructions() ? units[UNIT_CLOCK].counted
							       : units[UNIT_CLOCK].timed));
	if (result->transfer_bytes)
		json_object_set_new(summary, "transfer_bytes",
				    json_integer((json_int_t)result->transfer_bytes));
	return summary;
}

void results_collect(struct bench *bench, json_t *summaries)
{
	for (struct result *result; (result = bench->results);) {
		bench->results = result->next;
		if (result->count)
			json_array_append_new(summaries, summarise(bench, result));
		for (size_t i = 0; i < result->count; i++)
			buf_free(&result->series[i].samples);
		buf_free(&result->notes);
		free(result);
	}
}
