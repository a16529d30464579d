/* Asking for a build, starting it, and following it. uploads.c has the step in between. */
#include <inttypes.h>
#include <stdlib.h>

#include "tools/serve/build_job.h"
#include "tools/serve/fleet/shelves.h"
#include "tools/serve/query.h"
#include "tools/serve/recipe.h"
#include "tools/serve/router.h"
#include "tools/serve/shape.h"
#include "tools/serve/template.h"
#include "vmm/base/text.h"
#include "vmm/client/start.h"

#define LOG_PAGE 100

/* The members cpus, memory and disk of a record. NULL after a refusal. */
static json_t *read_machine(struct exchange *exchange, json_t *body)
{
	const struct server *server = exchange->server;
	uint64_t cpus = count_member(body, "cpuCount", server->cpus ? server->cpus : DEFAULT_CPUS);
	uint64_t memory =
		MIB * count_member(body, "memoryMB",
				   (server->memory ? server->memory : DEFAULT_MEMORY) / MIB);
	uint64_t spare = count_member(body, "minFreeDiskMb", 0) * MIB;
	uint64_t disk = spare + (server->disk || !spare ? server->disk : DEFAULT_DISK);
	struct err err;

	/* Any sandbox may ask for another size, so the two maxima need only be within reach. */
	if (max_u64(cpus, count_member(body, "maxCpuCount", 0)) > server->max_cpus ||
	    max_u64(memory, count_member(body, "maxMemoryMB", 0) * MIB) > server->max_memory ||
	    disk > server->max_disk)
		refusal_format(exchange, 400,
			       "a template may have at most %" PRIu64
			       " vCPUs, %s of memory and %s of disk",
			       server->max_cpus, format_size(server->max_memory).text,
			       format_size(server->max_disk).text);
	else if (check_shape(cpus, memory, disk ? disk : DEFAULT_DISK, &err))
		refusal_format(exchange, 400, "%s", err.text);
	else
		return json_pack("{s:o, s:o, s:o}", "cpus", json_count(cpus), "memory",
				 json_count(memory), "disk", json_count(disk));
	return NULL;
}

static int save_request(struct exchange *exchange, const char *name, json_t *record)
{
	LOCKED_SHELF(shelf, exchange);
	struct version *version = shelf_add(shelf, name, false, json_incref(record));
	struct err err;

	if (!version)
		return -ENOMEM;

	int rc = version_check_room(version, &err);

	if (rc || (rc = version_save(version, VERSION_WAITING, NULL, &err))) {
		version_remove(version);
		return refuse_err(exchange, rc, &err);
	}
	return reply_json(exchange, 202,
			  json_pack("{s:s, s:s, s:[s], s:[s], s:o, s:b}", "templateID",
				    version->template_id, "buildID", version->id, "names", name,
				    "aliases", name, "tags",
				    template_tag_list(version_tags(version)), "public", false));
}

static int request_build(struct exchange *exchange)
{
	static const struct member shape[] = {{"name", MEMBER_TEXT, false},
					      {"alias", MEMBER_TEXT, false}, /* its old name */
					      {"tags", MEMBER_TEXT_LIST, false},
					      {"cpuCount", MEMBER_COUNT, false},
					      {"memoryMB", MEMBER_COUNT, false},
					      {"maxCpuCount", MEMBER_COUNT, false},
					      {"maxMemoryMB", MEMBER_COUNT, false},
					      {"minFreeDiskMb", MEMBER_COUNT, false},
					      {0}};
	json_t *body = shaped_body(exchange, shape);
	const char *name = text_member(body, text_member(body, "name") ? "name" : "alias");
	json_auto_t *tags = json_object();
	struct label label;

	if (!body)
		return -ECANCELED;
	if (!name)
		return refuse(exchange, 400, "'name' is missing");

	int rc = source_read_new_label(exchange, name, &label);

	if (rc)
		return rc;
	if (label.tag[0] || !json_array_size(json_object_get(body, "tags")))
		json_object_set_new(tags, label.tag[0] ? label.tag : DEFAULT_TAG, json_integer(0));
	if ((rc = template_read_tags(exchange, json_object_get(body, "tags"), tags)))
		return rc;

	json_auto_t *record = read_machine(exchange, body);

	return json_object_set(record, "tags", tags) ? -ECANCELED
						     : save_request(exchange, label.name, record);
}

static int request_build_handler(struct exchange *exchange)
{
	return shelf_handle_change(exchange, request_build);
}

/* Hold the lock. NULL after a 404. */
static struct version *find_build(struct exchange *exchange)
{
	struct shelf *shelf = exchange->state;
	struct label label;

	if (!template_find(exchange, exchange->parameter[0], &label))
		return NULL;
	EACH_VERSION (version, shelf)
		if (version_is_of(version, label.name) &&
		    !strcmp(version->id, exchange->parameter[1]))
			return version;
	refusal_format(exchange, 404, "build '%.100s' was not found", exchange->parameter[1]);
	return NULL;
}

static int check_turn(struct version *version, struct err *err)
{
	uint64_t most = version->shelf->server->max_builds, running = 0;

	if (version->state != VERSION_WAITING)
		return err_set(err, EBUSY, "this build has been started already");
	EACH_VERSION (other, version->shelf)
		running += other->state == VERSION_BUILDING && !other->is_snapshot;
	if (running >= most)
		return err_set(err, most ? EAGAIN : EPERM,
			       "a key may run %" PRIu64 " builds at once", most);
	return version_check_room(version, err);
}

static int prepare(struct exchange *exchange, struct build_job *job)
{
	LOCKED_SHELF(shelf, exchange);
	struct version *version = find_build(exchange);
	struct err err;

	if (!version)
		return -ECANCELED;
	job->log.version = version_hold(version);
	job->room.count = 1;
	job->room.memory = count_member(version->record, "memory", 0);

	int rc = check_turn(version, &err);

	if (rc || (rc = capacity_reserve(exchange->server, exchange->tenant, &job->room, &err)) ||
	    (rc = build_job_gather(job, &err)))
		return refuse_err(exchange, rc, &err);
	return 0;
}

/* Another request, on any host, may have come since its turn was first checked. */
static int mark_started(struct version *version, void *context, struct err *err)
{
	const struct build_job *job = context;
	char pulled[NAME_BYTES];
	int rc = check_turn(version, err);

	if (rc)
		return rc;
	build_base_name(job, pulled);
	return version_save(version, VERSION_BUILDING,
			    json_pack("{s:s*}", "pulled", job->reference[0] ? pulled : NULL), err);
}

/* Takes `job` unless it refuses. */
static int launch(struct exchange *exchange, struct build_job *job)
{
	struct err err;
	int rc = prepare(exchange, job);

	if (!rc && ((rc = version_change(job->log.version, mark_started, job, &err)) ||
		    (rc = build_job_start(job, &err))))
		return refuse_err(exchange, rc, &err);
	return rc;
}

static int start_build(struct exchange *exchange)
{
	static const struct member shape[] = {{"fromImage", MEMBER_TEXT, false},
					      {"fromTemplate", MEMBER_TEXT, false},
					      {"fromImageRegistry", MEMBER_OBJECT, false},
					      {"steps", MEMBER_ARRAY, false},
					      {"startCmd", MEMBER_TEXT, false},
					      {"readyCmd", MEMBER_TEXT, false},
					      {"force", MEMBER_FLAG, false},
					      {0}};
	json_t *body = shaped_body(exchange, shape);

	if (!body || recipe_check(exchange, body))
		return -ECANCELED;

	struct build_job *job = calloc(1, sizeof(*job));

	if (!job)
		return -ENOMEM;
	job->request = json_incref(body);

	int rc = build_base_choose(exchange, job);

	if (!rc && !(rc = launch(exchange, job)))
		return reply_empty(exchange, 202);
	build_job_free(job);
	return rc;
}

static int get_status(struct exchange *exchange)
{
	uint64_t offset = 0, limit = LOG_PAGE;
	const struct query_parameter known[] = {{"logsOffset", &offset}, {"limit", &limit}, {0}};
	LOCKED_SHELF(shelf, exchange);
	struct version *version = find_build(exchange);

	if (!version || query_check(exchange, known))
		return -ECANCELED;

	json_t *entries = json_array(), *lines = json_array();

	for (uint64_t i = offset;
	     i < json_array_size(version->log) && i - offset < min_u64(limit, LOG_PAGE); i++) {
		json_t *entry = json_array_get(version->log, i);
		json_int_t ns = json_integer_value(json_array_get(entry, 0));

		json_array_append(lines, json_array_get(entry, 2));
		json_array_append_new(entries, json_pack("{s:o, s:O, s:O}", "timestamp",
							 json_time((uint64_t)ns), "level",
							 json_array_get(entry, 1), "message",
							 json_array_get(entry, 2)));
	}
	return reply_json(exchange, 200,
			  json_pack("{s:s, s:s, s:s, s:o, s:o, s:O*}", "templateID",
				    version->template_id, "buildID", version->id, "status",
				    version_state_names[version->state], "logs", lines,
				    "logEntries", entries, "reason",
				    json_object_get(version->record, "reason")));
}

const struct route build_routes[] = {
	{"POST", "/v3/templates", .handle = request_build_handler, .begin = shelf_begin},
	{"POST", "/v2/templates/{}/builds/{}", .handle = start_build, .begin = shelf_begin},
	{"GET", "/templates/{}/builds/{}/status", .handle = get_status, .begin = shelf_begin},
	{0},
};
