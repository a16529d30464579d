/* Publishing what a host had on its shelves before it joined. */
#include <stdio.h>

#include "tools/serve/fleet/mirror.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/shape.h"

/* Of a version's id, to tell its tag from the fleet's. */
#define SUFFIX_CHARS 8

struct newcomer {
	const struct version *version;
	json_t *changes;
	json_t *renamed; /* its new tags, by its old ones */
};

static bool has_tag(struct shelf *shelf, const char *template_id, const char *tag)
{
	struct label label;

	snprintf(label.name, sizeof(label.name), "%s", template_id);
	snprintf(label.tag, sizeof(label.tag), "%s", tag);
	return shelf_find(shelf, &label);
}

static json_t *choose_tags(struct shelf *shelf, const char *template_id, struct newcomer *newcomer)
{
	const struct version *version = newcomer->version;
	json_auto_t *tags = json_object();
	const char *tag;
	json_t *given;

	json_object_clear(newcomer->renamed);
	json_object_foreach (version_tags(version), tag, given) {
		char other[LABEL_BYTES];
		bool clashes = version->state == VERSION_READY && has_tag(shelf, template_id, tag);

		snprintf(other, sizeof(other), "%.*s-%.*s", LABEL_BYTES - SUFFIX_CHARS - 2, tag,
			 SUFFIX_CHARS, version->id);
		if (json_object_set(tags, clashes ? other : tag, given))
			return NULL;
		if (clashes)
			json_object_set_new(newcomer->renamed, tag, json_string(other));
	}
	return json_incref(tags);
}

/* No two are equal. */
static uint64_t choose_time(struct shelf *shelf, uint64_t created_ns)
{
	struct version *other;

	TAILQ_FOREACH_REVERSE(other, &shelf->versions, version_list, links)
	created_ns += other->created_ns == created_ns;
	return created_ns;
}

/* It joins the fleet's template of its name, if there is one. */
static int add(struct shelf *shelf, void *context, struct version **made, struct err *err)
{
	SCOPED_LOCK(&shelf->lock);
	struct newcomer *newcomer = context;
	const struct version *own = newcomer->version;
	const struct version *sibling =
		shelf_find_template(shelf, own->name[0] ? own->name : own->template_id);
	const struct version *model = sibling ? sibling : own;
	json_auto_t *record = json_copy(own->record);

	(void)made;
	if (shelf_find_id(shelf, own->id))
		return 0;
	json_object_del(record, MEMBER_HOST);

	json_t *place =
		json_pack("{s:s, s:s, s:o, s:o}", "templateID", model->template_id, "name",
			  model->name, "tags", choose_tags(shelf, model->template_id, newcomer),
			  "createdNs", json_count(choose_time(shelf, own->created_ns)));
	int rc = json_object_update_new(record, place) |
		 json_object_update(record, newcomer->changes);
	struct version *added = rc ? NULL : shelf_insert(shelf, own->id, record);

	if (!added)
		return err_sys(err, ENOMEM, "cannot add it");
	added->state = own->state;
	return 0;
}

static void report_renamed(const struct version *version, json_t *renamed)
{
	const char *name = version->name[0] ? version->name : version->template_id, *tag;
	struct err note;
	json_t *other;

	json_object_foreach (renamed, tag, other) {
		err_format(&note, 0, "the fleet has %s/%s:%s already, so this host's is now %s:%s",
			   version->shelf->tenant->name, name, tag, name, json_string_value(other));
		err_report(&note);
	}
}

static bool is_published(const struct version *version)
{
	SCOPED_LOCK(&version->shelf->lock);

	return shelf_find_id(version->shelf, version->id);
}

static int publish(struct version *version, struct err *err)
{
	json_auto_t *changes = json_pack("{s:o*}", "envVars", version_variables(version));
	json_auto_t *renamed = json_object();
	int rc = shelf_refresh(version->shelf, err);

	/* A second push could differ from the one whose digest the fleet has. */
	if (rc || is_published(version))
		return rc;
	if ((version->state == VERSION_READY && (rc = version_push(version, changes, err))) ||
	    (rc = shelf_change(version->shelf, add, &(struct newcomer){version, changes, renamed},
			       NULL, err)))
		return rc;
	report_renamed(version, renamed);
	return 0;
}

/* One that is damaged does not keep the host out. It stays on disk, for the next start to try. */
static int publish_or_report(struct version *version, struct err *err)
{
	struct err failure;

	if (!publish(version, &failure))
		return 0;
	err_format_prefix(&failure, "leaving %s out of the fleet", version->stored);
	err_report(&failure);
	return shelf_refresh(version->shelf, err);
}

static int join(struct shelf *shelf, struct err *err)
{
	struct version_list own = TAILQ_HEAD_INITIALIZER(own);
	int rc = 0;

	/* The mirror drops whatever the bucket lacks. */
	EACH_VERSION (version, shelf) {
		if (is_text_member(version->record, MEMBER_FLEET, fleet_id()))
			continue;
		TAILQ_REMOVE(&shelf->versions, version, links);
		TAILQ_INSERT_HEAD(&own, version, links);
	}
	for (struct version *version = TAILQ_FIRST(&own), *next; version; version = next) {
		next = TAILQ_NEXT(version, links);
		if (!rc)
			rc = publish_or_report(version, err);
		version_free(version);
	}
	return rc;
}

int shelves_join(struct err *err)
{
	int rc = 0;

	for (struct shelf *shelf = shelf_first(); shelf && !rc; shelf = shelf->next)
		rc = join(shelf, err);
	return rc;
}
