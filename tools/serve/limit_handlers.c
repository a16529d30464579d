/* A sandbox's limits, which its owner may set anywhere within the operator's. */
#include <stdlib.h>

#include "tools/serve/extensions.h"
#include "tools/serve/program.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"
#include "vmm/client/limits.h"

/* Far above any limit, and exact as a double. */
#define LARGEST_VALUE 1e15

#define AT(member) offsetof(struct limit_changes, member)

static const struct limit {
	const char *name;
	size_t offset;
	const char *option; /* the operator's, in server->limits */
	int (*parse)(const char *text, uint64_t *value);
} limits[] = {
	{"cpus", AT(millicpus), "--cpu-limit=", parse_thousandths},
	{"memory_bytes", AT(memory), NULL, NULL},
	{"pids", AT(pids), "--pids=", parse_count},
	{"disk_bytes", AT(disk), NULL, NULL},
	{"disk_bytes_per_second", AT(disk_rate), "--disk-rate=", parse_size},
	{"net_bytes_per_second", AT(net_rate), "--net-rate=", parse_size},
};

/* 0 for none. A disk that began larger than the operator's most may stay so. */
static uint64_t ceiling_of(const struct limit *limit, const struct hosted *sandbox, uint64_t disk)
{
	const struct texts *given = &sandbox->server->limits;
	uint64_t most = 0;

	if (!limit->option)
		return limit->offset == AT(disk) ? max_u64(sandbox->server->max_disk, disk)
						 : sandbox->memory;
	/* The last one counts, as in vmm. All were checked at the start. */
	for (size_t i = 0, len = strlen(limit->option); i < given->count; i++)
		if (!strncmp(given->text[i], limit->option, len))
			ignore_failure(limit->parse(given->text[i] + len, &most));
	return most;
}

static json_t *ceilings_json(const struct hosted *sandbox, uint64_t disk)
{
	json_t *object = json_object();

	for (const struct limit *limit = limits; limit < limits + ARRAY_LEN(limits); limit++) {
		uint64_t most = ceiling_of(limit, sandbox, disk);

		json_object_set_new(object, limit->name,
				    most && limit->offset == AT(millicpus)
					    ? json_real((double)most / 1000)
					    : json_count_or_null(most));
	}
	return object;
}

int get_limits_handler(struct exchange *exchange)
{
	SCOPED_WORDS arguments = {0};
	SCOPED_BUF out = {0};
	struct sandbox_info info;
	struct err err;
	int rc = hosted_describe(exchange->sandbox, &info, &err);

	words_add(&arguments, "stats");
	words_add(&arguments, "--json");
	words_add(&arguments, "%s", exchange->sandbox->id);
	if (rc || (rc = program_run(exchange->server, &arguments, NULL, &out, &err)))
		return sandbox_refuse(exchange, rc, &err);

	json_t *stats = json_loadb((const char *)out.data, out.len, 0, NULL);

	/* The keeper's timer is only a fallback for the server's. */
	json_object_del(json_object_get(stats, "limits"), "expires");
	json_object_set_new(stats, "ceilings", ceilings_json(exchange->sandbox, info.record.disk));
	return reply_json(exchange, 200, stats);
}

static int read_change(struct exchange *exchange, const char *name, const json_t *given,
		       uint64_t disk, struct limit_changes *changes)
{
	const struct limit *limit = limits;

	while (strcmp(limit->name, name) != 0)
		if (++limit == limits + ARRAY_LEN(limits))
			return refuse(exchange, 400, "there is no limit '%.100s'", name);

	bool is_cpus = limit->offset == AT(millicpus);
	uint64_t *value = (uint64_t *)((char *)changes + limit->offset);
	uint64_t most = ceiling_of(limit, exchange->sandbox, disk);
	double number = json_number_value(given) * (is_cpus ? 1000 : 1);

	/* A disk cannot shrink again, so it grows only when it is given a size. */
	if (json_is_null(given) && limit->offset != AT(disk)) {
		*value = most;
		return 0;
	}
	if (!(is_cpus ? json_is_number(given) : json_is_integer(given)) || number > LARGEST_VALUE ||
	    (number != 0 && number < 1))
		return refuse(exchange, 400, "'%s' must be a %s", name,
			      is_cpus ? "number from 0.01 to 1000" : "whole number, not negative");
	*value = (uint64_t)(number + 0.5); // NOLINT(bugprone-incorrect-roundings): not negative
	if (most && (*value > most || (!*value && limit->option)))
		return refuse(exchange, 403, "'%s' may be at most %.15g, and cannot be lifted",
			      name, (double)most / (is_cpus ? 1000 : 1));
	return 0;
}

static int apply(struct hosted *sandbox, const struct limit_changes *changes, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);
	struct sandbox handle = hosted_handle(sandbox);
	int rc = sandbox_update(&handle, changes, err);

	if (!rc || changes->millicpus == LIMIT_UNCHANGED || !strstr(err->text, "cgroup"))
		return rc;
	/* The cause names the host's cgroups, and only the operator can mend it. */
	err_report(err);
	return err_set(err, ENOTSUP, "this host cannot enforce 'cpus' (ask its operator)");
}

int change_limits_handler(struct exchange *exchange)
{
	struct limit_changes changes = NO_LIMIT_CHANGES;
	json_t *body = exchange_json(exchange), *given;
	struct sandbox_info info;
	const char *name;
	struct err err;

	if (!body)
		return -ECANCELED;
	if (!json_object_size(body))
		return refuse(exchange, 400, "name a limit to change");

	int rc = hosted_describe(exchange->sandbox, &info, &err);

	if (rc)
		return refuse_err(exchange, rc, &err);
	json_object_foreach (body, name, given)
		if (read_change(exchange, name, given, info.record.disk, &changes))
			return -ECANCELED;
	if (extension_wake(exchange))
		return -ECANCELED;
	rc = apply(exchange->sandbox, &changes, &err);
	return rc ? sandbox_refuse(exchange, rc, &err) : get_limits_handler(exchange);
}
