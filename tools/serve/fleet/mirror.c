/*
 * A key's record in the bucket has `versions`, by id and the oldest first, and `discards`: the
 * names of removed ones, with their folders, until what they pushed has been deleted.
 *
 * A change is made to a draft of the shelf, which is written if the record is still the one that it
 * came from. The mirror only ever follows a record that the bucket has.
 */
#include "tools/serve/fleet/mirror.h"

#include <stdlib.h>
#include <unistd.h>

#include "tools/remote/parallel.h"
#include "tools/serve/fleet/hosts.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

/* The rest of what sealed_get reads is for builds under way to end in. */
#define FULL_BYTES (3 * RECORD_MAX_BYTES / 2)
#define MAX_BYTES (2 * RECORD_MAX_BYTES - KIB)
#define CONTENTION_NS (20 * NS_PER_S)
#define FIRST_BACKOFF_US 4000
#define LAST_BACKOFF_US 250000

static struct store_path key_of(const struct shelf *shelf)
{
	return store_path("shelves", shelf->tenant->name);
}

static int unavailable(struct err *err)
{
	return err_wrap(err, EHOSTUNREACH,
			"the store that has this key's snapshots and templates is not available");
}

static int out_of_memory(struct err *err)
{
	return err_sys(err, ENOMEM, "cannot keep this key's snapshots and templates");
}

bool mirror_has_discards(const struct shelf *shelf)
{
	return json_object_size(json_object_get(shelf->shared, "discards"));
}

static void update_version(struct version *version, json_t *record)
{
	json_auto_t *before = version->record;
	struct err err;

	version->record = json_incref(record);
	ignore_failure(version_read_state(version)); /* it has been sealed by a server */
	if (version->state == VERSION_BUILDING &&
	    is_text_member(record, MEMBER_HOST, hosts_own_id()))
		version->is_absent = false;
	if (json_equal(before, record) || version->is_absent || !shelf_store_has(version))
		return;

	json_auto_t *local = json_copy(record);

	if (shelf_store_save(version, local, &err))
		err_report(&err); /* only a server without the bucket would go by it */
}

/* Takes `shared`, which is NULL if the bucket has none. Hold the turn. */
static int follow(struct shelf *shelf, json_t *shared, const char *etag, struct err *err)
{
	SCOPED_LOCK(&shelf->lock);
	json_t *versions = json_object_get(shared, "versions"), *record;
	json_auto_t *added = versions ? json_copy(versions) : json_object();
	const char *id;

	json_decref(shelf->shared);
	shelf->shared = shared;
	shelf->etag[0] = '\0';
	if (!added)
		return out_of_memory(err);
	EACH_VERSION (version, shelf) {
		if (json_object_del(added, version->id))
			version_remove(version);
		else
			update_version(version, json_object_get(versions, version->id));
	}
	json_object_foreach (added, id, record) {
		struct version *version = shelf_insert(shelf, id, record);

		if (!version)
			return out_of_memory(err);
		version->is_absent = !shelf_store_has(version);
		json_decref(version->record);
		version->record = NULL;
		update_version(version, record);
	}
	text_copy(shelf->etag, sizeof(shelf->etag), etag);
	return 0;
}

static bool has_etag(struct shelf *shelf, const char *etag)
{
	SCOPED_LOCK(&shelf->lock);

	return !strcmp(shelf->etag, etag);
}

/* One small read. */
static int read_stamp(const struct shelf *shelf, struct s3_stamp *stamp, struct err *err)
{
	int rc = s3_head(fleet_bucket(), key_of(shelf).text, stamp, err);

	if (rc == -ENOENT)
		return text_copy(stamp->etag, sizeof(stamp->etag), S3_IF_ABSENT);
	return rc ? unavailable(err) : 0;
}

/* Hold the turn. */
static int read_record(struct shelf *shelf, struct err *err)
{
	struct s3_stamp stamp;
	json_t *shared;
	int rc = sealed_get(key_of(shelf).text, &shared, &stamp, err);

	if (rc && rc != -ENOENT)
		return unavailable(err);
	return follow(shelf, shared, rc ? S3_IF_ABSENT : stamp.etag, err);
}

int shelf_refresh(struct shelf *shelf, struct err *err)
{
	struct s3_stamp stamp;

	if (!shelf->server->bucket)
		return 0;

	int rc = read_stamp(shelf, &stamp, err);

	if (rc || has_etag(shelf, stamp.etag) || (rc = turn_take(&shelf->turn, err)))
		return rc;
	return turn_end(&shelf->turn, has_etag(shelf, stamp.etag) ? 0 : read_record(shelf, err),
			err);
}

static void draft_free(struct shelf *draft)
{
	EACH_VERSION (version, draft)
		version_remove(version);
}

static int draft_fill(struct shelf *draft, json_t *versions, struct err *err)
{
	const char *id;
	json_t *record;

	json_object_foreach (versions, id, record) {
		struct version *version = shelf_insert(draft, id, record);

		if (!version)
			return out_of_memory(err);
		if (version_read_state(version))
			return err_set(err, EBADMSG, "version %s is from a newer vmm", id);
	}
	return 0;
}

/* Requests for uploads name only the template, so all its builds that wait are on one host. */
static const char *choose_host(const struct version *version)
{
	EACH_VERSION (other, version->shelf)
		if (version->state == VERSION_WAITING && other->state == VERSION_WAITING &&
		    version_is_of(other, version->template_id) &&
		    text_member(other->record, MEMBER_HOST))
			return text_member(other->record, MEMBER_HOST);
	return hosts_own_id();
}

static json_t *shared_record(const struct version *version)
{
	if (text_member(version->record, MEMBER_HOST))
		return json_incref(version->record);

	json_auto_t *record = json_copy(version->record);

	if (json_object_update_new(
		    record, json_pack("{s:i, s:s, s:s, s:s}", "version", RECORD_VERSION, "state",
				      version_state_names[version->state], MEMBER_FLEET, fleet_id(),
				      MEMBER_HOST, choose_host(version))))
		return NULL;
	return json_incref(record);
}

/* NULL for a lack of memory. */
static json_t *draft_encode(struct shelf *draft, struct shelf *mirror)
{
	SCOPED_LOCK(&mirror->lock);
	json_auto_t *versions = json_object(), *discards = json_object();
	struct version *kept;
	int rc = 0;

	TAILQ_FOREACH_REVERSE(kept, &draft->versions, version_list, links)
	rc |= json_object_set_new(versions, kept->id, shared_record(kept));
	EACH_VERSION (old, mirror) {
		json_t *now = json_object_get(versions, old->id);

		if ((old->state == VERSION_BUILDING || old->state == VERSION_READY) &&
		    (!now || is_text_member(now, "state", version_state_names[VERSION_FAILED])))
			rc |= json_object_set_new(discards, old->stored,
						  json_string(copy_folder(old)));
	}
	return rc ? NULL : json_pack("{s:O, s:O}", "versions", versions, "discards", discards);
}

static size_t count_entries(json_t *shared)
{
	json_t *versions = json_object_get(shared, "versions"), *record;
	size_t count = json_object_size(versions);
	const char *id;

	json_object_foreach (versions, id, record)
		count += json_object_size(json_object_get(record, "tags"));
	return count;
}

static int check_size(json_t *before, json_t *after, struct err *err)
{
	size_t bytes = json_dumpb(after, NULL, 0, JSON_COMPACT);

	if (bytes > MAX_BYTES ||
	    (bytes > FULL_BYTES && count_entries(after) > count_entries(before)))
		return err_set(err, EAGAIN,
			       "the list of this key's snapshots, templates and tags may take %s "
			       "(delete some)",
			       format_size(FULL_BYTES).text);
	return 0;
}

struct discard {
	const char *stored, *folder;
};

static int delete_discard(void *all, size_t index, struct err *err)
{
	const struct discard *discard = (const struct discard *)all + index;

	return copy_unpush(discard->folder, discard->stored, err);
}

static int delete_discards(json_t *discards, struct err *err)
{
	SCOPED_BUF all = {0};
	const char *stored;
	json_t *folder;

	json_object_foreach (discards, stored, folder)
		buf_append(&all, &(struct discard){stored, json_string_value(folder)},
			   sizeof(struct discard));
	if (all.failed)
		return out_of_memory(err);
	return parallel_each(json_object_size(discards), BUCKET_THREADS, delete_discard, all.data,
			     err)
		       ? unavailable(err)
		       : 0;
}

/* Hold the turn. -ESTALE if another host has written. */
static int commit(struct shelf *shelf, struct shelf *draft, struct err *err)
{
	json_auto_t *shared = draft_encode(draft, shelf);
	struct s3_stamp stamp;

	if (!shared)
		return out_of_memory(err);
	if (shelf->shared ? json_equal(shared, shelf->shared) : TAILQ_EMPTY(&draft->versions))
		return 0;

	int rc = check_size(shelf->shared, shared, err);

	if (rc || (rc = delete_discards(json_object_get(shelf->shared, "discards"), err)))
		return rc;
	if ((rc = sealed_put(key_of(shelf).text, shared, shelf->etag, &stamp, err)))
		return rc == -ESTALE ? rc : unavailable(err);
	return follow(shelf, json_incref(shared), stamp.etag, err);
}

static struct version *hold_twin(struct shelf *shelf, const struct version *version)
{
	SCOPED_LOCK(&shelf->lock);
	struct version *twin = shelf_find_id(shelf, version->id);

	return twin ? version_hold(twin) : NULL;
}

static int try_change(struct shelf *shelf, shelf_change_fn *change, void *context,
		      struct version **made, struct err *err)
{
	struct shelf draft = {shelf->server, shelf->tenant, PTHREAD_MUTEX_INITIALIZER,
			      TAILQ_HEAD_INITIALIZER(draft.versions), .is_draft = true};
	struct version *drafted = NULL;
	int rc = draft_fill(&draft, json_object_get(shelf->shared, "versions"), err);

	if (!rc && change)
		rc = change(&draft, context, &drafted, err);
	if (!rc && !(rc = commit(shelf, &draft, err)) && drafted && made)
		*made = hold_twin(shelf, drafted);
	if (drafted)
		version_release(drafted);
	draft_free(&draft);
	return rc;
}

/* Hold the turn. A NULL `change` only clears the discards away. */
static int change_until_written(struct shelf *shelf, shelf_change_fn *change, void *context,
				struct version **made, struct err *err)
{
	uint64_t deadline = monotonic_ns() + CONTENTION_NS;

	for (uint32_t most_us = FIRST_BACKOFF_US, chance;;
	     most_us = (uint32_t)min_u64(2ULL * most_us, LAST_BACKOFF_US)) {
		struct s3_stamp stamp;
		int rc = read_stamp(shelf, &stamp, err);

		if (rc || (!has_etag(shelf, stamp.etag) && (rc = read_record(shelf, err))) ||
		    (rc = try_change(shelf, change, context, made, err)) != -ESTALE)
			return rc;
		if (monotonic_ns() >= deadline)
			return err_set(err, EHOSTUNREACH,
				       "other hosts keep changing this key's snapshots and "
				       "templates");
		random_bytes(&chance, sizeof(chance));
		usleep(chance % most_us);
	}
}

int shelf_change(struct shelf *shelf, shelf_change_fn *change, void *context, struct version **made,
		 struct err *err)
{
	struct err ignored;

	if (!shelf->server->bucket)
		return change(shelf, context, made, err);

	int rc = turn_take(&shelf->turn, err);

	if (rc)
		return rc;
	rc = change_until_written(shelf, change, context, made, err);
	/* They stay in the record until some host succeeds. */
	if (!rc && mirror_has_discards(shelf))
		ignore_failure(change_until_written(shelf, NULL, NULL, NULL, &ignored));
	return turn_end(&shelf->turn, rc, err);
}
