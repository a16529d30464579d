/* /health, and /metrics in Prometheus's text format. */
#include <inttypes.h>

#include "tools/serve/capacity.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/fleet/forward.h"
#include "tools/serve/peer.h"
#include "tools/serve/router.h"

#define STATUS_LIMIT 600

static const struct {
	uint64_t ns;
	const char *label;
} buckets[] = {
	{1 * NS_PER_MS, "0.001"}, {5 * NS_PER_MS, "0.005"}, {25 * NS_PER_MS, "0.025"},
	{100 * NS_PER_MS, "0.1"}, {500 * NS_PER_MS, "0.5"}, {5 * NS_PER_S, "5"},
	{UINT64_MAX, "+Inf"},
};

static struct {
	_Atomic uint64_t by_status[STATUS_LIMIT], within[ARRAY_LEN(buckets)], total_ns;
} answers;

void server_note_answer(unsigned status, uint64_t elapsed_ns)
{
	answers.by_status[status < STATUS_LIMIT ? status : 0]++;
	answers.total_ns += elapsed_ns;
	for (size_t i = 0; i < ARRAY_LEN(buckets); i++)
		answers.within[i] += elapsed_ns <= buckets[i].ns;
}

static void declare(struct buf *out, const char *name, const char *type, const char *help)
{
	buf_printf(out, "# HELP vmm_%s %s\n# TYPE vmm_%s %s\n", name, help, name, type);
}

static void put_gauge(struct buf *out, const char *name, const char *help, uint64_t value)
{
	declare(out, name, "gauge", help);
	buf_printf(out, "vmm_%s %" PRIu64 "\n", name, value);
}

static void put_host(const struct server *server, struct buf *out)
{
	struct host_room room = capacity_host_room(server);

	declare(out, "requests_total", "counter", "Requests answered, by status.");
	for (unsigned status = 0; status < STATUS_LIMIT; status++)
		if (answers.by_status[status])
			buf_printf(out, "vmm_requests_total{status=\"%u\"} %" PRIu64 "\n", status,
				   answers.by_status[status]);
	declare(out, "request_seconds", "histogram", "From a request's first line to its status.");
	for (size_t i = 0; i < ARRAY_LEN(buckets); i++)
		buf_printf(out, "vmm_request_seconds_bucket{le=\"%s\"} %" PRIu64 "\n",
			   buckets[i].label, answers.within[i]);
	buf_printf(out, "vmm_request_seconds_sum %.6f\nvmm_request_seconds_count %" PRIu64 "\n",
		   (double)answers.total_ns / NS_PER_S, answers.within[ARRAY_LEN(buckets) - 1]);
	if (server->bucket) {
		declare(out, "requests_forwarded_total", "counter",
			"Requests passed to another host.");
		buf_printf(out, "vmm_requests_forwarded_total %" PRIu64 "\n", forward_total());
	}
	put_gauge(out, "connections", "Open connections.", peers_count());
	put_gauge(out, "host_memory_available_bytes", "Memory that the host has available.",
		  room.memory);
	put_gauge(out, "host_disk_available_bytes", "Room in the store's file system.", room.disk);
}

struct census {
	const struct tenant *tenant;
	uint64_t running, paused, memory;
};

static bool count_sandbox(const struct hosted *sandbox, void *context)
{
	struct census *census = context;

	if (sandbox->tenant == census->tenant) {
		census->paused += sandbox->is_paused;
		census->running += !sandbox->is_paused;
		census->memory += sandbox->is_paused ? 0 : sandbox->memory;
	}
	return false;
}

/* An operator's key sees the host and every key's figures; any other, its own. */
static int get_metrics(struct exchange *exchange)
{
	bool sees_all = exchange->tenant->is_operator;
	SCOPED_BUF out = {0};
	SCOPED_BUF memory = {0};

	if (sees_all)
		put_host(exchange->server, &out);
	declare(&out, "sandboxes", "gauge", "Sandboxes, by key and state.");
	declare(&memory, "sandbox_memory_bytes", "gauge", "The size of the running ones, by key.");
	for (const struct tenant *tenant = sees_all ? tenant_first() : exchange->tenant; tenant;
	     tenant = sees_all ? tenant->next : NULL) {
		struct census census = {.tenant = tenant};

		hosted_select(count_sandbox, &census);
		buf_printf(&out,
			   "vmm_sandboxes{key=\"%s\",state=\"running\"} %" PRIu64 "\n"
			   "vmm_sandboxes{key=\"%s\",state=\"paused\"} %" PRIu64 "\n",
			   tenant->name, census.running, tenant->name, census.paused);
		buf_printf(&memory, "vmm_sandbox_memory_bytes{key=\"%s\"} %" PRIu64 "\n",
			   tenant->name, census.memory);
	}
	buf_append(&out, memory.data, memory.len);
	if (out.failed || memory.failed)
		return -ENOMEM;
	return reply_bytes(exchange, 200, "text/plain; version=0.0.4", buf_slice(&out));
}

static int get_health(struct exchange *exchange)
{
	struct err err;

	if (fleet_check_serving(exchange->server, &err))
		return refuse(exchange, 503, "%s", err.text);
	return reply_json(exchange, 200, json_pack("{s:s}", "status", "ok"));
}

const struct route health_routes[] = {
	{"GET", "/health", .handle = get_health, .credential = NEEDS_NOTHING},
	{"GET", "/metrics", .handle = get_metrics},
	{0},
};
