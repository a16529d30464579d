/* The images and snapshots of shelves, between the bucket and this host's disk. */
#include <fcntl.h>
#include <unistd.h>

#include "tools/serve/capacity.h"
#include "tools/serve/fleet/mirror.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/fleet/transfer.h"
#include "tools/serve/shape.h"

/* Their space is freed before the next call. */
#define EVICTED_AT_ONCE 8

const char *copy_folder(const struct version *version)
{
	return version->is_snapshot ? "snapshots" : "images";
}

/* A snapshot's envVars are too large for its key's record, and too secret for its manifest. */
static struct store_path variables_key(const char *stored)
{
	return store_path("variables", stored);
}

int copy_unpush(const char *folder, const char *stored, struct err *err)
{
	int rc = s3_delete(fleet_bucket(), store_path(folder, stored).text, err);

	return rc ? rc : s3_delete(fleet_bucket(), variables_key(stored).text, err);
}

/* The record keeps the copy through a restart. `variables` may be NULL. */
static int note_copy(struct version *version, json_t *variables, struct err *err)
{
	SCOPED_LOCK(&version->shelf->lock);
	json_auto_t *record = json_copy(version->record);

	version->is_absent = false;
	version->used_ns = monotonic_ns();
	if (version->is_removed)
		return 0;
	if (!record || (version->is_snapshot &&
			json_object_set_new(record, "envVars",
					    variables ? json_incref(variables) : json_object())))
		return err_sys(err, ENOMEM, "cannot save the template");
	return shelf_store_save(version, record, err);
}

int version_push(struct version *version, json_t *changes, struct err *err)
{
	const struct server *server = version->shelf->server;
	char digest[DIGEST_BYTES];

	if (!server->bucket)
		return 0;

	json_auto_t *variables = json_incref(json_object_get(changes, "envVars"));
	bool has_variables = json_object_size(variables);
	int rc = note_copy(version, variables, err);

	if (rc)
		return rc;
	if (transfer_push(server, version->stored, version->stored, digest, err) ||
	    (has_variables &&
	     sealed_put(variables_key(version->stored).text, variables, NULL, NULL, err)))
		return err_wrap(err, EHOSTUNREACH, "cannot push it to the store");
	json_object_del(changes, "envVars");
	if (json_object_update_new(changes, json_pack("{s:s, s:b}", MEMBER_DIGEST, digest,
						      MEMBER_HAS_VARIABLES, has_variables)))
		return err_sys(err, ENOMEM, "cannot save the template");
	return 0;
}

static bool is_in_store(const struct version *version)
{
	return store_reference_id(&version->shelf->server->client.store,
				  store_path(copy_folder(version), version->stored).text);
}

/* Its record, or NULL if it is here. */
static json_t *record_if_missing(struct version *version)
{
	SCOPED_LOCK(&version->shelf->lock);

	version->used_ns = monotonic_ns();
	return shelf_store_has(version) && is_in_store(version) ? NULL
								: json_incref(version->record);
}

/* Hold its turn. */
static int fetch(struct version *version, struct err *err)
{
	json_auto_t *record = record_if_missing(version), *variables = NULL;

	if (!record)
		return 0;
	if ((flag_member(record, MEMBER_HAS_VARIABLES) &&
	     sealed_get(variables_key(version->stored).text, &variables, NULL, err)) ||
	    (!is_in_store(version) &&
	     transfer_pull(version->shelf->server, copy_folder(version), version->stored,
			   text_member(record, MEMBER_DIGEST), err)))
		return err_wrap(err, EHOSTUNREACH, "cannot bring '%s' to this host",
				version->name[0] ? version->name : version->template_id);
	return note_copy(version, variables, err);
}

int version_fetch(struct version *version, struct err *err)
{
	if (!version->shelf->server->bucket)
		return 0;

	int rc = turn_take(&version->turn, err);

	return rc ? rc : turn_end(&version->turn, fetch(version, err), err);
}

/* Hold the lock. A pool would stay empty without it. */
static bool may_evict(const struct version *version)
{
	return !version->is_absent && version->references == 1 &&
	       (version->state == VERSION_READY || version->state == VERSION_FAILED) &&
	       faccessat(version->shelf->server->client.store.dir,
			 store_path(POOLS_FOLDER, version->stored).text, F_OK, 0);
}

/* Hold the lock. */
static struct version *least_used(struct shelf *shelf)
{
	struct version *least = NULL;

	EACH_VERSION (version, shelf)
		if ((!least || version->used_ns <= least->used_ns) && may_evict(version))
			least = version;
	return least;
}

static bool evict_least_used(struct server *server)
{
	struct shelf *chosen = NULL;
	uint64_t used_ns = UINT64_MAX;

	for (struct shelf *shelf = shelf_first(); shelf; shelf = shelf->next) {
		SCOPED_LOCK(&shelf->lock);
		const struct version *least = least_used(shelf);

		if (least && least->used_ns < used_ns) {
			chosen = shelf;
			used_ns = least->used_ns;
		}
	}
	if (!chosen)
		return false;

	SCOPED_LOCK(&chosen->lock);
	struct version *version = least_used(chosen);

	if (version) {
		record_remove(server, VERSIONS_FOLDER, version->id);
		shelf_store_discard(version);
		version->is_absent = true;
	}
	return true;
}

void copies_evict(struct server *server)
{
	for (int evicted = 0; evicted < EVICTED_AT_ONCE; evicted++)
		if (capacity_host_room(server).disk >= server->evict_below ||
		    !evict_least_used(server))
			return;
}
