#include "tools/serve/source.h"

#include "tools/serve/fleet/shelves.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

/* Each further one follows a tag that has moved during a pull. */
#define MOST_LOOKS 4

/* What the SDKs ask for unless told, and the images that then stand in. */
static const char *const stand_ins[] = {"base=python", "code-interpreter-v1=interpreter", NULL};

int sources_load(struct server *server, struct err *err)
{
	for (size_t i = 0; i < server->templates.count; i++)
		if (!strchr(server->templates.text[i], '='))
			return err_set(err, EINVAL, "--template needs ALIAS=FROM, not '%s'",
				       server->templates.text[i]);
	return shelves_load(server, err);
}

static const char *translate(const char *const *aliases, const char *name)
{
	size_t len = strlen(name);

	for (; aliases && *aliases; aliases++)
		if (!strncmp(*aliases, name, len) && (*aliases)[len] == '=')
			return *aliases + len + 1;
	return NULL;
}

static bool take(struct store *store, const char *folder, const char *from, struct source *source)
{
	SCOPED_MANIFEST manifest = {0};
	struct err ignored;

	if (!from || !strncmp(from, SHELF_PREFIX, strlen(SHELF_PREFIX)) ||
	    store_check_name("image", from, &ignored) ||
	    store_load(store, store_path(folder, from).text, &manifest, &ignored))
		return false;
	text_copy(source->from, sizeof(source->from), from);
	source->is_snapshot = manifest.cpus;
	source->cpus = manifest.cpus;
	source->memory = manifest_bytes(&manifest, SPACE_MEMORY);
	return true;
}

bool source_find_offered(struct server *server, const char *name, struct source *source)
{
	struct store *store = &server->client.store;
	const char *offered = translate(server->templates.text, name);

	*source = (struct source){0};
	text_copy(source->template_id, sizeof(source->template_id), name);
	return offered ? take(store, "images", offered, source) ||
				 take(store, "snapshots", offered, source)
		       : take(store, "images", name, source) ||
				 take(store, "images", translate(stand_ins, name), source);
}

static struct version *hold(struct shelf *shelf, const struct label *label, bool only_snapshot)
{
	SCOPED_LOCK(&shelf->lock);
	struct version *version = shelf_find(shelf, label);

	return version && (version->is_snapshot || !only_snapshot) ? version_hold(version) : NULL;
}

/* -ESTALE if it has been removed, and its variables with it. */
static int describe(struct version *version, struct source *source)
{
	SCOPED_LOCK(&version->shelf->lock);

	if (version->is_removed)
		return -ESTALE;
	text_copy(source->from, sizeof(source->from), version->stored);
	text_copy(source->template_id, sizeof(source->template_id), version->template_id);
	text_copy(source->alias, sizeof(source->alias), version->name);
	source->cpus = count_member(version->record, "cpus", 0);
	source->memory = count_member(version->record, "memory", 0);
	source->disk = count_member(version->record, "disk", 0);
	source->is_snapshot = version->is_snapshot;
	source->variables = version_variables(version);
	return 0;
}

static int look(struct shelf *shelf, const struct label *label, bool only_snapshot,
		struct source *source, struct err *err)
{
	struct err ignored;
	int rc = shelf_refresh(shelf, err);

	if (rc || !(source->version = hold(shelf, label, only_snapshot)))
		return rc ? rc : -ENOENT;
	if (!(rc = version_fetch(source->version, err)))
		return describe(source->version, source);
	/* Another host may have deleted it. */
	return !shelf_refresh(shelf, &ignored) && source->version->is_removed ? -ESTALE : rc;
}

/* 0, -ENOENT, or a refusal. */
static int find_own(struct exchange *exchange, const char *name, bool only_snapshot,
		    struct source *source)
{
	struct shelf *shelf = shelf_of(exchange->server, exchange->tenant);
	struct label label;
	struct err err;
	int rc = -ESTALE;

	*source = (struct source){0};
	if (!shelf || !label_parse(exchange->tenant, name, &label))
		return -ENOENT;
	for (int looks = 0; rc == -ESTALE && looks < MOST_LOOKS; looks++)
		if ((rc = look(shelf, &label, only_snapshot, source, &err)))
			source_release(source);
	if (rc == -ESTALE)
		return refuse(exchange, 503, "'%.200s' keeps being replaced", name);
	return rc && rc != -ENOENT ? refuse_err(exchange, rc, &err) : rc;
}

int source_find(struct exchange *exchange, const char *name, struct source *source)
{
	int rc = source_find_offered(exchange->server, name, source)
			 ? 0
			 : find_own(exchange, name, false, source);

	if (rc != -ENOENT)
		return rc;
	return refuse(
		exchange, 404,
		"template '%.200s' was not found (build it; or the operator adds one with vmm "
		"image, or vmm serve --template)",
		name);
}

int source_find_snapshot(struct exchange *exchange, const char *id, struct source *source)
{
	int rc = find_own(exchange, id, true, source);

	return rc == -ENOENT ? refuse(exchange, 404, "snapshot '%.200s' was not found", id) : rc;
}

void source_release(struct source *source)
{
	json_decref(source->variables);
	if (source->version)
		version_release(source->version);
	*source = (struct source){0};
}

int source_read_new_label(struct exchange *exchange, const char *text, struct label *label)
{
	struct source offered;

	if (!label_parse(exchange->tenant, text, label))
		return refuse(exchange, 400,
			      "'%.200s' is not a valid name (write NAME or NAME:TAG, each of up to "
			      "%d letters, digits and . _ -)",
			      text, LABEL_BYTES - 1);
	if (source_find_offered(exchange->server, text, &offered) ||
	    source_find_offered(exchange->server, label->name, &offered))
		return refuse(exchange, 409,
			      "'%s' is a template of the operator's (pick another name)",
			      offered.template_id);
	return 0;
}
