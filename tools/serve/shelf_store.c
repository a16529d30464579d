#include "tools/serve/shelf_store.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "snapshot/build_cache.h"
#include "snapshot/collect.h"
#include "tools/serve/shape.h"

#define VERSIONS_PATH SERVE_FOLDER "/" VERSIONS_FOLDER

json_t *version_variables(const struct version *version)
{
	json_auto_t *record = version->is_snapshot ? record_read(version->shelf->server,
								 VERSIONS_FOLDER, version->id)
						   : NULL;

	return json_incref(json_object_get(record, "envVars"));
}

bool shelf_store_has(const struct version *version)
{
	return !faccessat(version->shelf->server->client.store.dir,
			  store_path(VERSIONS_PATH, version->id).text, F_OK, 0);
}

int shelf_store_save(const struct version *version, json_t *record, struct err *err)
{
	if (version->is_snapshot && !json_object_get(record, "envVars") &&
	    json_object_set_new(record, "envVars", version_variables(version)))
		return err_set(err, EIO, "cannot read the snapshot's record");

	int rc = record_save(version->shelf->server, VERSIONS_FOLDER, version->id, record, true,
			     err);

	json_object_del(record, "envVars");
	return rc;
}

int shelf_sync(struct shelf *shelf, struct err *err)
{
	return shelf->is_draft ? 0 : store_sync(&shelf->server->client.store, VERSIONS_PATH, err);
}

/* One collection at a time, which serves all the removals before it. */
static _Atomic unsigned removals;

static void *collect(void *context)
{
	struct server *server = context;

	for (unsigned served = removals; served;
	     served = atomic_fetch_sub(&removals, served) - served)
		store_collect_if_free(&server->client.store);
	return NULL;
}

static void unlink_stored(struct server *server, const char *name)
{
	struct store *store = &server->client.store;

	build_cache_drop(store, name);
	unlinkat(store->dir, store_path("snapshots", name).text, 0);
	unlinkat(store->dir, store_path("images", name).text, 0);
}

static void collect_soon(struct server *server)
{
	if (!removals++ && thread_start(collect, server))
		removals = 0; /* the next removal will do it */
}

static bool is_pulled_for(struct shelf *shelf, const char *name, const struct version *except)
{
	EACH_VERSION (version, shelf) {
		const char *pulled = text_member(version->record, "pulled");

		if (pulled && !strcmp(pulled, name) && !version->is_absent && version != except)
			return true;
	}
	return false;
}

void shelf_store_discard(const struct version *version)
{
	struct server *server = version->shelf->server;
	const char *pulled = text_member(version->record, "pulled");

	if (version->state == VERSION_WAITING || version->is_absent)
		return;
	unlink_stored(server, version->stored);
	if (pulled && !is_pulled_for(version->shelf, pulled, version))
		unlink_stored(server, pulled);
	collect_soon(server);
}

static int take_record(struct server *server, const char *id, json_t *record, struct err *err)
{
	struct tenant *tenant = tenant_named(text_member(record, "tenant"));
	struct shelf *shelf = tenant ? shelf_of(server, tenant) : NULL;
	struct version parsed = {.record = record};

	json_object_del(record, "envVars");

	struct version *version =
		shelf && !version_read_state(&parsed) ? shelf_insert(shelf, id, record) : NULL;

	if (!version)
		return err_set(err, EBADMSG, "it is damaged");
	version->state = parsed.state;
	if (version->state != VERSION_BUILDING)
		return 0;
	version->state = VERSION_FAILED;
	unlinkat(server->client.store.dir, store_path("images", version->stored).text, 0);
	return json_object_set_new(
		       record, "reason",
		       json_pack("{s:s}", "message",
				 "the server was restarted during the build (build again)"))
		       ? err_sys(err, ENOMEM, "cannot read it")
		       : 0;
}

/* A record that cannot be read still keeps its image or snapshot. */
static int remove_if_orphan(void *context, const char *name)
{
	struct server *server = context;
	char owner[TENANT_NAME_BYTES];
	int id_at = 0;

	if (sscanf(name, SHELF_PREFIX "%32[^+]+%n", owner, &id_at) != 1 || !id_at ||
	    !faccessat(server->client.store.dir, store_path(VERSIONS_PATH, name + id_at).text, F_OK,
		       0) ||
	    errno != ENOENT)
		return 0;

	struct tenant *tenant = tenant_named(owner);
	struct shelf *shelf = tenant ? shelf_of(server, tenant) : NULL;

	if (shelf && !is_pulled_for(shelf, name, NULL)) {
		unlink_stored(server, name);
		collect_soon(server);
	}
	return 0;
}

int shelves_load(struct server *server, struct err *err)
{
	static const char *const folders[] = {"snapshots", "images", BUILDS_FOLDER};
	int rc = records_load(server, VERSIONS_FOLDER, take_record, err);

	if (rc)
		return rc;
	for (const struct tenant *tenant = tenant_first(); tenant; tenant = tenant->next) {
		struct shelf *shelf = shelf_of(server, (struct tenant *)tenant);
		struct version *version;

		if (!shelf)
			return err_sys(err, ENOMEM, "cannot read the templates");
		TAILQ_FOREACH (version, &shelf->versions, links)
			if (version->state == VERSION_READY)
				version_take_tags(version);
	}
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		store_each(&server->client.store, folders[i], remove_if_orphan, server);
	return 0;
}
