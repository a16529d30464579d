/* What the project aims for, judged from a report's results. A miss is no error. */
#include <stdio.h>

#include "tools/bench/bench.h"
#include "tools/bench/report.h"
#include "vmm/base/text.h"

#define COUNTED "M instructions"
#define PROBE_TARGET_PAGES 300
#define PEER_START "launch to first result"

enum bound {
	UNDER,
	AT_MOST,
	AT_LEAST
};

static const struct limit {
	const char *name, *scenario;
	const char *series; /* NULL for the headline */
	const char *unit;   /* NULL for any */
	enum bound bound;
	double value;
	uint64_t dirty_bytes, depth;
} limits[] = {
	{"cold boot", "boot", NULL, COUNTED, AT_MOST, 150, 0, 0},
	{"vmm run", "restore", NULL, COUNTED, UNDER, 10, 0, 0},
	{"vmm run, from a pool", "pool", NULL, COUNTED, AT_MOST, 3, 0, 0},
	{"warm exec", "exec", NULL, COUNTED, AT_MOST, 1.5, 0, 0},
	{"checkpoint", "checkpoint", NULL, COUNTED, AT_MOST, 3, MIB, 1},
	{"a sandbox's first checkpoint", "first-checkpoint", NULL, COUNTED, AT_MOST, 3, MIB, 0},
	{"rollback", "rollback", NULL, COUNTED, AT_MOST, 2, MIB, 1},
	{"fork", "fork", NULL, COUNTED, AT_MOST, 13, MIB, 1},
	{"a sandbox's first fork", "first-fork", NULL, COUNTED, AT_MOST, 13, MIB, 0},
	{NULL, "serve", SERVE_ADDED, COUNTED, AT_MOST, 2, 0, 0},
	{"the monitor's private memory", "live", "the monitor's own", NULL, AT_MOST, 1, 0, 0},
	{"a clone's private memory and page tables", "live", "private, with page tables", NULL,
	 AT_MOST, 4, 0, 0},
	{"the host's memory for each clone", "live", "the host's whole change", NULL, AT_MOST, 4, 0,
	 0},
	{"an idle sandbox", "live", "keeper, monitor and guest", NULL, UNDER, 0.1, 0, 0},
	{NULL, "live", "against the first", NULL, AT_MOST, 1.2, 0, 0},
};

static void judge(json_t *targets, const char *name, double value, const char *unit,
		  enum bound bound, double limit)
{
	static const char *const words[] = {"under", "at most", "at least"};
	bool met = bound == UNDER     ? value < limit
		   : bound == AT_MOST ? value <= limit
				      : value >= limit;

	json_array_append_new(targets, json_pack("{s:s, s:f, s:s, s:s, s:f, s:b}", "name", name,
						 "value", value, "unit", unit, "bound",
						 words[bound], "limit", limit, "met", met));
}

/* The targets are for `true` on the default machine, and never for an emulated host's times. */
static bool counts_for_targets(const json_t *result)
{
	bool emulated_time =
		json_is_true(json_object_get(result, "emulated")) && text_is(result, "clock", "ms");
	uint64_t memory;

	return !emulated_time && text_is(result, "subject", "vmm") &&
	       text_is(result, "workload", "true") && text_is(result, "cpus", "1") &&
	       !*text_of(result, "waived") && !parse_size(text_of(result, "memory"), &memory) &&
	       memory == 512 * MIB;
}

static json_t *find_series(json_t *result, const char *name)
{
	json_t *phase;
	size_t i;

	json_array_foreach (json_object_get(result, "phases"), i, phase)
		if (name && text_is(phase, "name", name))
			return phase;
	return !name || text_is(result, "name", name) ? result : NULL;
}

static void judge_limit(json_t *targets, json_t *result, const struct limit *limit)
{
	json_t *series = find_series(result, limit->series);
	char name[128];

	if (!series || !text_is(result, "scenario", limit->scenario) ||
	    (limit->unit && !text_is(series, "unit", limit->unit)) ||
	    number_of(result, "dirty_bytes") != (double)limit->dirty_bytes ||
	    number_of(result, "depth") != (double)limit->depth)
		return;
	snprintf(name, sizeof(name), "%s, %s", text_of(result, "variant"), text_of(series, "name"));
	judge(targets, limit->name ? limit->name : name, number_of(series, "p50"),
	      text_of(series, "unit"), limit->bound, limit->value);
	json_object_set_new(series, "target", json_real(limit->value));
}

/* The lowest p50 beside `ours` whose `key` is `text`. A NULL subject is any but vmm. */
static double best_of(const json_t *results, const json_t *ours, const char *subject,
		      const char *key, const char *text)
{
	const json_t *other;
	double best = 0;
	size_t i;

	json_array_foreach (results, i, other) {
		double p50 = number_of(other, "p50");

		if (results_compare(ours, other) && text_is(other, key, text) &&
		    (subject ? text_is(other, "subject", subject)
			     : !text_is(other, "subject", "vmm")) &&
		    (best == 0 || p50 < best))
			best = p50;
	}
	return best;
}

/* Unless one of the two is missing. */
static void judge_ratio(json_t *targets, const char *name, double above, double below,
			enum bound bound, double limit)
{
	if (above > 0 && below > 0)
		judge(targets, name, above / below, "times", bound, limit);
}

static void judge_against_others(json_t *targets, const json_t *results, const json_t *ours)
{
	const char *variant = text_of(ours, "variant");
	bool probe = text_is(ours, "scenario", "probe") && text_is(ours, "unit", "ms") &&
		     number_of(ours, "dirty_bytes") == PROBE_TARGET_PAGES * PAGE_BYTES;
	double p50 = number_of(ours, "p50");
	char name[160];

	if (text_is(ours, "scenario", "restore") && number_of(ours, "depth") == 0 &&
	    text_is(ours, "unit", COUNTED)) {
		judge_ratio(targets, "QEMU's start against ours",
			    best_of(results, ours, "qemu", "name", PEER_START), p50, AT_LEAST, 10);
		judge_ratio(targets, "Firecracker's start against ours",
			    best_of(results, ours, "firecracker", "name", PEER_START), p50,
			    AT_LEAST, 2);
	} else if (text_is(ours, "variant", INTERPRETER_WARM)) {
		judge_ratio(targets, "a new Python against the warm interpreter",
			    best_of(results, ours, "vmm", "variant", INTERPRETER_FRESH), p50,
			    AT_LEAST, 10);
	} else if (text_is(ours, "unit", "instructions/byte")) {
		snprintf(name, sizeof(name), "%s, %s, against the best peer",
			 text_of(ours, "scenario"), variant);
		judge_ratio(targets, name, p50, best_of(results, ours, NULL, "variant", variant),
			    AT_MOST, 1);
	} else if (probe && !strcmp(variant, "restore")) {
		judge_ratio(targets, "the probe's restore against the floor", p50,
			    best_of(results, ours, "floor", "variant", "floor"), AT_MOST, 1.5);
		judge_ratio(targets, "the probe's p99 against its p50", number_of(ours, "p99"), p50,
			    AT_MOST, 2);
	} else if (probe && (!strcmp(variant, "checkpoint") || !strcmp(variant, "rollback"))) {
		snprintf(name, sizeof(name), "the probe's %s against its restore", variant);
		judge_ratio(targets, name, p50, best_of(results, ours, "vmm", "variant", "restore"),
			    UNDER, 1);
	}
}

void targets_judge(json_t *report)
{
	json_t *results = json_object_get(report, "results"), *targets = json_array(), *result;
	size_t i;

	json_array_foreach (results, i, result) {
		if (!counts_for_targets(result))
			continue;
		for (size_t j = 0; j < ARRAY_LEN(limits); j++)
			judge_limit(targets, result, &limits[j]);
		judge_against_others(targets, results, result);
	}
	json_object_set_new(report, "targets", targets);
}
