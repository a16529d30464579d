/* A key's templates and their tags. */
#include <strings.h>

#include "tools/serve/fleet/shelves.h"
#include "tools/serve/router.h"
#include "tools/serve/sandbox_json.h"
#include "tools/serve/shape.h"
#include "tools/serve/shelf_page.h"
#include "tools/serve/source.h"
#include "tools/serve/template.h"
#include "vmm/client/start.h"

struct version *template_find(struct exchange *exchange, const char *text, struct label *label)
{
	struct version *newest = label_parse(exchange->tenant, text, label)
					 ? shelf_find_template(exchange->state, label->name)
					 : NULL;

	if (!newest)
		refusal_format(exchange, 404, "template '%.200s' was not found", text);
	return newest;
}

int template_read_tags(struct exchange *exchange, json_t *list, json_t *tags)
{
	char tag[LABEL_BYTES];

	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *text = json_string_value(json_array_get(list, i));

		if (!label_parse_tag(text, tag))
			return refuse(
				exchange, 400,
				"'%.200s' is not a valid tag (use up to %d letters, digits and "
				". _ -)",
				text, LABEL_BYTES - 1);
		if (json_object_set_new(tags, tag, json_integer(0)))
			return -ENOMEM;
		if (json_object_size(tags) > MAX_TAGS)
			return refuse(exchange, 400, "a build may have %d tags", MAX_TAGS);
	}
	return 0;
}

json_t *template_tag_list(json_t *tags)
{
	json_t *list = json_array();

	for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at))
		json_array_append_new(list, json_string(json_object_iter_key(at)));
	return list;
}

static json_t *build_json(const struct version *version)
{
	uint64_t finished_ns = count_member(version->record, "finishedNs", 0);
	uint64_t disk = count_member(version->record, "disk", 0);

	return json_pack(
		"{s:s, s:s, s:o, s:o, s:o*, s:O, s:o, s:o, s:s}", "buildID", version->id, "status",
		version_state_names[version->state], "createdAt", json_time(version->created_ns),
		"updatedAt", json_time(max_u64(finished_ns, version->created_ns)), "finishedAt",
		finished_ns ? json_time(finished_ns) : NULL, "cpuCount",
		json_object_get(version->record, "cpus"), "memoryMB",
		json_count(count_member(version->record, "memory", 0) / MIB), "diskSizeMB",
		json_count((disk ? disk : DEFAULT_DISK) / MIB), "envdVersion", ENVD_VERSION);
}

/* It has the members of every generation of the API. Starts are not counted. */
static json_t *template_json(struct version *newest)
{
	struct version *oldest = newest, *chosen = NULL;
	json_auto_t *builds = json_array();

	EACH_VERSION (version, newest->shelf) {
		if (!version_is_of(version, newest->template_id))
			continue;
		oldest = version;
		json_array_append_new(builds, build_json(version));
		if (version->state == VERSION_READY &&
		    json_object_get(version_tags(version), DEFAULT_TAG))
			chosen = version;
	}

	json_auto_t *names = newest->name[0] ? json_pack("[s]", newest->name) : json_array();
	json_t *entry = build_json(chosen ? chosen : newest);

	json_object_del(entry, "status");
	json_object_update_new(
		entry,
		json_pack("{s:s, s:O, s:O, s:b, s:b, s:o, s:n, s:n, s:i, s:o, s:s, s:O, s:o*}",
			  "templateID", newest->template_id, "names", names, "aliases", names,
			  "public", false, "isDefault", false, "createdAt",
			  json_time(oldest->created_ns), "createdBy", "lastSpawnedAt", "spawnCount",
			  0, "buildCount", json_count(json_array_size(builds)), "buildStatus",
			  version_state_names[(chosen ? chosen : newest)->state], "builds", builds,
			  "defaultBuild", chosen ? build_json(chosen) : NULL));
	return entry;
}

static json_t *describe(struct exchange *exchange, struct version *version)
{
	return !version->is_snapshot &&
			       shelf_find_template(exchange->state, version->template_id) == version
		       ? template_json(version)
		       : NULL;
}

static int list_templates(struct exchange *exchange)
{
	return reply_page(exchange, (const char *const[2]){NULL}, describe);
}

static int get_template(struct exchange *exchange)
{
	LOCKED_SHELF(shelf, exchange);
	struct label label;
	struct version *newest = template_find(exchange, exchange->parameter[0], &label);

	return newest ? reply_json(exchange, 200, template_json(newest)) : -ECANCELED;
}

/* Whether a list with commas has `word`. */
static bool lists(const char *list, const char *word)
{
	for (size_t len; *list; list += len + !!list[len])
		if ((len = strcspn(list, ",")) == strlen(word) && !strncasecmp(list, word, len))
			return true;
	return false;
}

static json_t *describe_build(struct exchange *exchange, struct version *version)
{
	const char *statuses = exchange_query(exchange, "statuses");
	const char *wanted_tags = exchange_query(exchange, "tags");
	struct label label;

	if (!label_parse(exchange->tenant, exchange->parameter[0], &label) ||
	    !version_is_of(version, label.name) ||
	    (statuses && !lists(statuses, version_state_names[version->state])))
		return NULL;

	json_auto_t *tags = template_tag_list(version_tags(version));
	json_auto_t *entry = build_json(version);
	bool is_wanted = !wanted_tags;

	for (size_t i = 0; !is_wanted && i < json_array_size(tags); i++)
		is_wanted = lists(wanted_tags, json_string_value(json_array_get(tags, i)));
	return is_wanted && !json_object_set(entry, "tags", tags) ? json_incref(entry) : NULL;
}

static bool has_template(struct exchange *exchange)
{
	LOCKED_SHELF(shelf, exchange);
	struct label label;

	return template_find(exchange, exchange->parameter[0], &label);
}

static int list_builds(struct exchange *exchange)
{
	return has_template(exchange)
		       ? reply_page(exchange, (const char *const[]){"statuses", "tags"},
				    describe_build)
		       : -ECANCELED;
}

/* One that has only failed does not exist, so that a caller who asks first builds it again. */
static int get_alias(struct exchange *exchange)
{
	const char *text = exchange->parameter[0];
	LOCKED_SHELF(shelf, exchange);
	struct source offered;
	struct label label;

	if (source_find_offered(exchange->server, text, &offered))
		return reply_json(exchange, 200,
				  json_pack("{s:s, s:b}", "templateID", text, "public", true));
	if (!template_find(exchange, text, &label))
		return -ECANCELED;
	EACH_VERSION (version, shelf)
		if (version->state == VERSION_READY && version_is_of(version, label.name) &&
		    (!label.tag[0] || json_object_get(version_tags(version), label.tag)))
			return reply_json(exchange, 200,
					  json_pack("{s:s, s:b}", "templateID",
						    version->template_id, "public", false));
	return refuse(exchange, 404, "template '%.200s' was not found", text);
}

static int finish_removal(struct exchange *exchange, int rc, struct err *err)
{
	if (!rc)
		rc = shelf_sync(exchange->state, err);
	return rc ? refuse_err(exchange, rc, err) : reply_empty(exchange, 204);
}

/* With a tag, only what that names. A build that is running ends. */
static int delete_template(struct exchange *exchange)
{
	LOCKED_SHELF(shelf, exchange);
	struct label label;
	struct err err;

	if (!template_find(exchange, exchange->parameter[0], &label))
		return -ECANCELED;

	struct version *tagged = shelf_find(shelf, &label);

	if (label.tag[0] && !tagged)
		return refuse(exchange, 404, "template '%s:%s' was not found", label.name,
			      label.tag);
	if (label.tag[0] && json_object_get(version_tags(tagged), label.tag)) {
		json_auto_t *tags = json_pack("{s:i}", label.tag, 0);

		return finish_removal(exchange, version_untag(tagged, tags, &err), &err);
	}
	EACH_VERSION (version, shelf)
		if (label.tag[0] ? version == tagged : version_is_of(version, label.name))
			version_remove(version);
	return finish_removal(exchange, 0, &err);
}

static int list_tags(struct exchange *exchange)
{
	LOCKED_SHELF(shelf, exchange);
	json_auto_t *list = json_array();
	struct label label;
	const char *tag;
	json_t *given;

	if (!template_find(exchange, exchange->parameter[0], &label))
		return -ECANCELED;
	EACH_VERSION (version, shelf) {
		if (version->state != VERSION_READY || !version_is_of(version, label.name))
			continue;
		json_object_foreach (version_tags(version), tag, given)
			json_array_append_new(
				list, json_pack("{s:s, s:s, s:o}", "tag", tag, "buildID",
						version->id, "createdAt",
						json_time((uint64_t)json_integer_value(given))));
	}
	return reply_json(exchange, 200, json_incref(list));
}

/* The body names a template by `member`, and has tags. */
static int read_tagging(struct exchange *exchange, const char *member, struct label *label,
			json_t *tags)
{
	const struct member shape[] = {
		{member, MEMBER_TEXT, true}, {"tags", MEMBER_TEXT_LIST, true}, {0}};
	json_t *body = shaped_body(exchange, shape);

	if (!body || !template_find(exchange, text_member(body, member), label))
		return -ECANCELED;

	int rc = template_read_tags(exchange, json_object_get(body, "tags"), tags);

	return rc || json_object_size(tags) ? rc : refuse(exchange, 400, "'tags' is empty");
}

static int assign_tags(struct exchange *exchange)
{
	LOCKED_SHELF(shelf, exchange);
	json_auto_t *tags = json_object();
	struct label label;
	struct err err;
	int rc = read_tagging(exchange, "target", &label, tags);

	if (rc)
		return rc;

	struct version *version = shelf_find(shelf, &label);

	if (!version)
		return refuse(exchange, 404, "template '%s' has no build with the tag '%s'",
			      label.name, label.tag[0] ? label.tag : DEFAULT_TAG);
	if ((rc = version_publish(version, tags, NULL, &err)))
		return refuse_err(exchange, rc, &err);
	return reply_json(
		exchange, 201,
		json_pack("{s:s, s:o}", "buildID", version->id, "tags", template_tag_list(tags)));
}

static int remove_tags(struct exchange *exchange)
{
	LOCKED_SHELF(shelf, exchange);
	json_auto_t *tags = json_object();
	struct label label;
	struct err err;
	int rc = read_tagging(exchange, "name", &label, tags);

	if (rc)
		return rc;
	if (label.tag[0])
		return refuse(exchange, 400, "'name' cannot have a tag (put that in 'tags')");
	EACH_VERSION (version, shelf)
		if (!rc && version->state == VERSION_READY && version_is_of(version, label.name))
			rc = version_untag(version, tags, &err);
	return finish_removal(exchange, rc, &err);
}

static int assign_tags_handler(struct exchange *exchange)
{
	return shelf_handle_change(exchange, assign_tags);
}

static int remove_tags_handler(struct exchange *exchange)
{
	return shelf_handle_change(exchange, remove_tags);
}

static int delete_template_handler(struct exchange *exchange)
{
	return shelf_handle_change(exchange, delete_template);
}

const struct route template_routes[] = {
	{"GET", "/templates", .handle = list_templates, .begin = shelf_begin},
	{"GET", "/v2/templates", .handle = list_templates, .begin = shelf_begin},
	{"GET", "/templates/aliases/{}", .handle = get_alias, .begin = shelf_begin},
	{"POST", "/templates/tags", .handle = assign_tags_handler, .begin = shelf_begin},
	{"DELETE", "/templates/tags", .handle = remove_tags_handler, .begin = shelf_begin},
	{"GET", "/templates/{}/builds", .handle = list_builds, .begin = shelf_begin},
	{"GET", "/templates/{}/tags", .handle = list_tags, .begin = shelf_begin},
	{"GET", "/templates/{}", .handle = get_template, .begin = shelf_begin},
	{"GET", "/v2/templates/{}", .handle = get_template, .begin = shelf_begin},
	{"DELETE", "/templates/{}", .handle = delete_template_handler, .begin = shelf_begin},
	{0},
};
