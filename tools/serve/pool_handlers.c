/* Pools, of whatever an operator's key can create sandboxes from. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/serve/extensions.h"
#include "tools/serve/query.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/shape.h"
#include "tools/serve/source.h"
#include "vmm/client/pool.h"

int pools_begin(struct exchange *exchange)
{
	return exchange->tenant->is_operator
		       ? shelf_begin(exchange)
		       : refuse(exchange, 403, "only an operator's key may manage pools");
}

static bool is_anothers(const struct tenant *tenant, const char *from)
{
	char own[NAME_BYTES];
	size_t len = (size_t)snprintf(own, sizeof(own), SHELF_PREFIX "%s+", tenant->name);

	return !strncmp(from, SHELF_PREFIX, strlen(SHELF_PREFIX)) && strncmp(from, own, len) != 0;
}

/* A name that leads to it: the key's own, an alias, or else that in the store. */
static json_t *template_of(struct shelf *shelf, const char *from)
{
	const struct server *server = shelf->server;
	SCOPED_LOCK(&shelf->lock);

	EACH_VERSION (version, shelf)
		if (!strcmp(version->stored, from))
			return json_sprintf("%s:%s",
					    version->name[0] ? version->name : version->template_id,
					    version->id);
	for (size_t i = 0; i < server->templates.count; i++) {
		const char *alias = server->templates.text[i], *sign = strchr(alias, '=');

		if (!strcmp(sign + 1, from))
			return json_stringn(alias, (size_t)(sign - alias));
	}
	return json_string(from);
}

static json_t *pool_json(struct shelf *shelf, const char *from, json_t *status)
{
	static const char *const shown[] = {"cpus",   "memory_bytes", "disk_bytes", "ready",
					    "target", "min",          "max",        "claims",
					    "misses", "error"};
	json_t *pool = json_pack("{s:o}", "template", template_of(shelf, from));

	for (size_t i = 0; i < ARRAY_LEN(shown); i++)
		json_object_set(pool, shown[i], json_object_get(status, shown[i]));
	return pool;
}

/* Those of `only`, or all if that is NULL. NULL after a refusal. */
static json_t *list_pools(struct exchange *exchange, const char *only)
{
	SCOPED_WORDS arguments = {0};
	SCOPED_BUF out = {0};
	struct err err;

	words_add(&arguments, "pool");
	words_add(&arguments, "ls");
	words_add(&arguments, "--json");
	if (program_run(exchange->server, &arguments, NULL, &out, &err)) {
		refusal_format(exchange, 500, "%s", err.text);
		return NULL;
	}

	json_auto_t *statuses = json_loadb((const char *)out.data, out.len, 0, NULL);
	json_t *pools = json_array(), *status;
	size_t index;

	json_array_foreach (statuses, index, status) {
		const char *from = text_member(status, "from");

		if (from && !is_anothers(exchange->tenant, from) && (!only || !strcmp(from, only)))
			json_array_append_new(pools, pool_json(exchange->state, from, status));
	}
	return pools;
}

static int reply_pools(struct exchange *exchange, const char *only)
{
	json_t *pools = list_pools(exchange, only);

	return pools ? reply_json(exchange, 200, pools) : -ECANCELED;
}

int list_pools_handler(struct exchange *exchange)
{
	return query_check(exchange, &(struct query_parameter){0}) ? -ECANCELED
								   : reply_pools(exchange, NULL);
}

static int run_on(struct exchange *exchange, struct word_list *arguments, const char *from)
{
	struct err err;

	words_add(arguments, "--");
	words_add(arguments, "%s", from);

	int rc = program_run(exchange->server, arguments, NULL, NULL, &err);

	return rc ? refuse_err(exchange, rc, &err) : 0;
}

int set_pool_handler(struct exchange *exchange)
{
	static const struct member shape[] = {{"min", MEMBER_COUNT, false},
					      {"max", MEMBER_COUNT, false},
					      {"cpuCount", MEMBER_COUNT, false},
					      {"memoryMB", MEMBER_COUNT, false},
					      {0}};
	json_t *body = shaped_body(exchange, shape);
	uint64_t min = count_member(body, "min", 1);
	uint64_t max = count_member(body, "max", max_u64(min, 1));
	SCOPED_WORDS arguments = {0};
	SCOPED_SOURCE source = {0};

	if (!body)
		return -ECANCELED;
	if (!max || max > POOL_MOST_SANDBOXES || min > max)
		return refuse(exchange, 400, "'max' is from 1 to %d, and 'min' at most 'max'",
			      POOL_MOST_SANDBOXES);
	if (source_find(exchange, exchange->parameter[0], &source))
		return -ECANCELED;
	words_add(&arguments, "pool");
	words_add(&arguments, "--min=%" PRIu64, min);
	words_add(&arguments, "--max=%" PRIu64, max);
	if (choose_machine(exchange, body, &source, &arguments) ||
	    run_on(exchange, &arguments, source.from))
		return -ECANCELED;
	return reply_pools(exchange, source.from);
}

int remove_pool_handler(struct exchange *exchange)
{
	const char *name = exchange->parameter[0];
	SCOPED_WORDS arguments = {0};
	SCOPED_SOURCE source = {0};
	/* A pool outlives its template. The reply below replaces this refusal. */
	const char *from = source_find(exchange, name, &source) ? name : source.from;
	json_auto_t *pools = list_pools(exchange, from);

	if (!pools)
		return -ECANCELED;
	if (!json_array_size(pools))
		return refuse(exchange, 404, "there is no pool of '%.200s'", name);
	words_add(&arguments, "pool");
	words_add(&arguments, "rm");
	return run_on(exchange, &arguments, from) ? -ECANCELED : reply_empty(exchange, 204);
}
