/* E2B's routes for the metrics of sandboxes. */
#include "tools/serve/fleet/canvass.h"
#include "tools/serve/query.h"
#include "tools/serve/router.h"
#include "tools/serve/samples.h"
#include "tools/serve/sandboxes.h"
#include "vmm/base/text.h"

static json_t *sample_json(const struct hosted *sandbox, const struct sample *sample)
{
	return json_pack(
		"{s:o, s:o, s:o, s:f, s:o, s:o, s:o, s:o, s:o}", "timestamp",
		json_time(sample->time_ns), "timestampUnix", json_count(sample->time_ns / NS_PER_S),
		"cpuCount", json_count(sandbox->cpus), "cpuUsedPct", sample->cpu_percent, "memUsed",
		json_count(sample->memory_used), "memTotal", json_count(sample->memory_total),
		"memCache", json_count(sample->memory_cached), "diskUsed",
		json_count(sample->disk_used), "diskTotal", json_count(sample->disk_total));
}

static int get_history(struct exchange *exchange)
{
	struct sample samples[SAMPLES_KEPT];
	uint64_t start = 0, end = UINT64_MAX;
	const struct query_parameter known[] = {{"start", &start}, {"end", &end}, {0}};
	struct sandbox_info info;
	struct err err;

	if (query_check(exchange, known))
		return -ECANCELED;
	if (start > end)
		return refuse(exchange, 400, "'start' is after 'end'");

	int rc = hosted_describe(exchange->sandbox, &info, &err);

	if (rc || (rc = samples_take(&exchange->sandbox, 1, &err)))
		return refuse_err(exchange, rc, &err);

	size_t count = samples_read(exchange->sandbox, samples);
	json_t *list = json_array();

	for (const struct sample *sample = samples; sample < samples + count; sample++)
		if (sample->time_ns / NS_PER_S >= start && sample->time_ns / NS_PER_S <= end)
			json_array_append_new(list, sample_json(exchange->sandbox, sample));
	return reply_json(exchange, 200, list);
}

struct wanted {
	const struct tenant *tenant;
	const char *ids; /* with commas between */
};

static bool is_wanted(const struct hosted *sandbox, void *context)
{
	const struct wanted *wanted = context;

	if (sandbox->tenant != wanted->tenant || sandbox->is_paused)
		return false;
	for (const char *id = wanted->ids; *id; id += strspn(id, ",")) {
		size_t len = strcspn(id, ",");

		if (len == strlen(sandbox->id) && !memcmp(id, sandbox->id, len))
			return true;
		id += len;
	}
	return false;
}

static void take_share(void *latest, const struct fleet_host *host, json_t *share)
{
	(void)host;
	json_object_update(latest, json_object_get(share, "sandboxes"));
}

/* One that is unknown, paused or has no sample is left out, as is one whose host is silent. */
static int reply_latest(struct exchange *exchange, bool asks_others)
{
	struct wanted wanted = {exchange->tenant, exchange_query(exchange, "sandbox_ids")};
	struct sample samples[SAMPLES_KEPT];
	struct err ignored;
	size_t commas = 0;

	if (query_check(exchange, (struct query_parameter[]){{"sandbox_ids", NULL}, {0}}))
		return -ECANCELED;
	for (const char *at = wanted.ids; at && *at; at++)
		commas += *at == ',';
	if (!wanted.ids || commas >= MAX_SAMPLED_AT_ONCE)
		return refuse(exchange, 400, "'sandbox_ids' must list up to %d ids, with commas",
			      MAX_SAMPLED_AT_ONCE);

	SCOPED_HOSTED_LIST found = hosted_select(is_wanted, &wanted);
	json_t *latest = json_object();

	ignore_failure(samples_take(found.sandbox, found.count, &ignored));
	for (size_t i = 0; i < found.count; i++) {
		size_t count = samples_read(found.sandbox[i], samples);

		if (count)
			json_object_set_new(latest, found.sandbox[i]->id,
					    sample_json(found.sandbox[i], &samples[count - 1]));
	}
	if (asks_others && found.count <= commas)
		ignore_failure(canvass(exchange, take_share, latest, &ignored));
	return reply_json(exchange, 200, json_pack("{s:o}", "sandboxes", latest));
}

static int get_latest(struct exchange *exchange)
{
	return reply_latest(exchange, exchange->server->bucket);
}

int own_metrics_handler(struct exchange *exchange)
{
	return reply_latest(exchange, false);
}

const struct route metric_routes[] = {
	{"GET", "/sandboxes/metrics", .handle = get_latest},
	{"GET", "/sandboxes/{}/metrics", .handle = get_history, .begin = hosted_find_named},
	{0},
};
