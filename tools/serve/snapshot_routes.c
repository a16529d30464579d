/* Taking and listing snapshots. They are deleted as templates are. */
#include "snapshot/flush.h"
#include "tools/serve/capacity.h"
#include "tools/serve/fleet/shelves.h"
#include "tools/serve/router.h"
#include "tools/serve/shape.h"
#include "tools/serve/shelf_page.h"
#include "tools/serve/source.h"
#include "vmm/base/fd.h"
#include "vmm/client/checkpoint.h"

static json_t *snapshot_json(const struct version *version, const char *tag)
{
	json_t *id =
		json_sprintf("%s:%s", version->name[0] ? version->name : version->template_id, tag);
	json_t *names = json_array();

	for (void *at = json_object_iter(version_tags(version)); at && version->name[0];
	     at = json_object_iter_next(version_tags(version), at))
		json_array_append_new(
			names, json_sprintf("%s:%s", version->name, json_object_iter_key(at)));
	return json_pack("{s:o, s:o}", "snapshotID", id, "names", names);
}

/* A paused sandbox is a snapshot already, and stays paused. */
static int name_paused(struct hosted *sandbox, const char *name, uint64_t *id, struct err *err)
{
	const struct store *store = &sandbox->server->client.store;
	SCOPED_FD lock = store_lock_shared(store, err);

	if (lock < 0)
		return lock;
	*id = store_reference_id(store, sandbox_file(sandbox->id, SANDBOX_PAUSED).text);

	int rc = *id ? store_refer(store, store_path("snapshots", name).text, *id, false, err)
		     : err_set(err, ENOENT, "sandbox %s was not found", sandbox->id);

	return rc ? rc : store_sync(store, "snapshots", err);
}

static int capture(struct hosted *sandbox, const char *name, uint64_t *id, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);
	struct sandbox handle = hosted_handle(sandbox);
	struct checkpoint checkpoint;
	int rc = checkpoint_take(&handle, name, HOLD_NONE, &checkpoint, err);

	*id = checkpoint.id;
	return rc == -EHOSTDOWN ? name_paused(sandbox, name, id, err) : rc;
}

struct order {
	const struct hosted *sandbox;
	const struct label *label;
};

static int reserve(struct shelf *shelf, void *context, struct version **made, struct err *err)
{
	SCOPED_LOCK(&shelf->lock);
	const struct order *order = context;
	const struct hosted *sandbox = order->sandbox;
	struct version *version =
		shelf_add(shelf, order->label->name, true,
			  json_pack("{s:{s:i}, s:s, s:o, s:o}", "tags", order->label->tag, 0,
				    "sandboxID", sandbox->id, "cpus", json_count(sandbox->cpus),
				    "memory", json_count(sandbox->memory)));

	if (!version)
		return err_sys(err, ENOMEM, "cannot take a snapshot");

	int rc = version_check_room(version, err);

	if (rc) {
		version_remove(version);
		return rc;
	}
	version->state = VERSION_BUILDING;
	*made = version_hold(version);
	return 0;
}

static int publish(struct version *version, void *changes, struct err *err)
{
	return version_publish(version, NULL, json_copy(changes), err);
}

static int make(struct hosted *sandbox, struct version *version, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	json_t *variables = json_object_get(record, "envVars");
	json_auto_t *changes =
		json_pack("{s:o}", "envVars", variables ? json_incref(variables) : json_object());
	uint64_t id;
	int rc = capture(sandbox, version->stored, &id, err);

	if (rc || (rc = snapshot_flush(&sandbox->server->client.store, id, err)) ||
	    (rc = version_push(version, changes, err)))
		return rc;
	return version_conclude(version, publish, changes, err);
}

static int reply_made(struct exchange *exchange, struct version *version, const char *tag)
{
	SCOPED_LOCK(&version->shelf->lock);

	return reply_json(exchange, 201, snapshot_json(version, tag));
}

static int take_snapshot(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"name", MEMBER_TEXT, false}, {"memory", MEMBER_ONLY_TRUE, false}, {0}};
	struct server *server = exchange->server;
	struct shelf *shelf = shelf_of(server, exchange->tenant);
	json_t *body = shaped_body(exchange, shape);
	const char *name = text_member(body, "name");
	struct label label = {0};
	struct sandbox_info info;
	struct version *version = NULL;
	struct err err, gone;

	if (!body || (name && source_read_new_label(exchange, name, &label)))
		return -ECANCELED;
	if (!shelf)
		return -ENOMEM;
	if (capacity_host_room(server).disk < server->min_free_disk)
		return refuse(exchange, 429, "the host is full: it is short of disk");
	if (!label.tag[0])
		memcpy(label.tag, DEFAULT_TAG, sizeof(DEFAULT_TAG));

	int rc = shelf_change(shelf, reserve, &(struct order){exchange->sandbox, &label}, &version,
			      &err);

	if (version) {
		if ((rc = make(exchange->sandbox, version, &err)))
			version_abandon(version);
		else
			rc = reply_made(exchange, version, label.tag);
		version_release(version);
	}
	if (rc && hosted_describe(exchange->sandbox, &info, &gone) == -ENOENT)
		return refuse(exchange, 404, "%s", gone.text);
	return rc ? refuse_err(exchange, rc, &err) : 0;
}

static json_t *describe(struct exchange *exchange, struct version *version)
{
	const char *sandbox = exchange_query(exchange, "sandboxID");
	const char *name = exchange_query(exchange, "name");
	const char *origin = text_member(version->record, "sandboxID");
	json_t *tags = version_tags(version);
	struct label label = {0};

	if (!version->is_snapshot || version->state != VERSION_READY ||
	    (sandbox && (!origin || strcmp(sandbox, origin) != 0)) ||
	    (name && !(label_parse(exchange->tenant, name, &label) &&
		       version_is_of(version, label.name))) ||
	    (label.tag[0] && !json_object_get(tags, label.tag)))
		return NULL;
	return snapshot_json(version, label.tag[0] ? label.tag
						   : json_object_iter_key(json_object_iter(tags)));
}

static int list_snapshots(struct exchange *exchange)
{
	return reply_page(exchange, (const char *const[]){"sandboxID", "name"}, describe);
}

const struct route snapshot_routes[] = {
	{"POST", "/sandboxes/{}/snapshots", .handle = take_snapshot, .begin = hosted_find_named},
	{"GET", "/snapshots", .handle = list_snapshots, .begin = shelf_begin},
	{0},
};
