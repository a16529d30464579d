#include "tools/serve/fleet/deed.h"

#include <stdio.h>

#include "tools/serve/fleet/roster.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

void deed_free(struct deed *deed)
{
	if (deed->sandbox)
		hosted_release(deed->sandbox);
	json_decref(deed->object);
	*deed = (struct deed){0};
}

static struct store_path key_of(const char *id)
{
	return store_path("deeds", id);
}

static int not_found(const char *id, struct err *err)
{
	return err_set(err, ENOENT, "sandbox %s was not found", id);
}

static int delete_key(void *err, const char *key, const struct s3_stamp *stamp)
{
	(void)stamp;
	return s3_delete(fleet_bucket(), key, err);
}

/* The deed goes last, so that whoever finds it half removed can finish. */
static int clear_away(const struct deed *deed, struct err *err)
{
	char prefix[32];

	snprintf(prefix, sizeof(prefix), "sandboxes/%s.", deed->sandbox->id);

	int rc = s3_list(fleet_bucket(), prefix, NULL, delete_key, err, err);

	if (rc || (rc = roster_remove(deed->sandbox, err)))
		return rc;
	return s3_delete(fleet_bucket(), key_of(deed->sandbox->id).text, err);
}

int deed_read(struct server *server, const char *id, struct deed *deed, struct err *err)
{
	deed_free(deed);

	int rc = sealed_get(key_of(id).text, &deed->object, &deed->stamp, err);

	if (rc)
		return rc == -ENOENT ? not_found(id, err) : rc;

	json_t *record = json_object_get(deed->object, "record");
	const char *owner = text_member(deed->object, "owner");

	deed->info = (struct sandbox_info){
		.state = flag_member(deed->object, "isRunning") ? SANDBOX_IS_RUNNING
								: SANDBOX_IS_PAUSED,
		.record = {.cpus = count_member(deed->object, "cpus", 0),
			   .memory = count_member(deed->object, "memory", 0),
			   .disk = count_member(deed->object, "disk", 0),
			   .created_ns = count_member(deed->object, "createdNs", 0)},
	};
	deed->was_pushed = text_member(record, "pushed");
	if (!owner || text_copy(deed->owner, sizeof(deed->owner), owner) ||
	    text_copy(deed->info.record.id, sizeof(deed->info.record.id), id) ||
	    !(deed->sandbox = hosted_make(server, record, &deed->info)))
		return err_set(err, EBADMSG, "the deed of sandbox %s is not whole", id);
	if (!flag_member(deed->object, "isRemoved"))
		return 0;
	return (rc = clear_away(deed, err)) ? rc : not_found(id, err);
}

static int rewrite(struct deed *deed, json_t *changes, struct err *err)
{
	if (json_object_update_new(deed->object, changes))
		return err_sys(err, ENOMEM, "cannot change sandbox %s", deed->sandbox->id);
	return sealed_put(key_of(deed->sandbox->id).text, deed->object, deed->stamp.etag,
			  &deed->stamp, err);
}

/* If it ran, its last push is older than its last answer, and no mere call may wake that. */
static void disown(struct deed *deed)
{
	if (deed->info.state == SANDBOX_IS_RUNNING)
		json_object_set_new(json_object_get(deed->object, "record"), "hasLostWork",
				    json_true());
	deed->owner[0] = '\0';
	deed->info.state = SANDBOX_IS_PAUSED;
	deed->sandbox->is_paused = true;
}

int deed_claim(struct deed *deed, bool will_run, struct err *err)
{
	return rewrite(
		deed, json_pack("{s:s, s:b}", "owner", hosts_own_id(), "isRunning", will_run), err);
}

int deed_release(struct deed *deed, struct err *err)
{
	disown(deed);
	return rewrite(deed, json_pack("{s:s, s:b}", "owner", "", "isRunning", false), err);
}

int deed_note_pause(struct deed *deed, struct err *err)
{
	json_t *record = json_copy(json_object_get(deed->object, "record"));

	if (json_object_update_new(record, json_pack("{s:o, s:b}", "endsNs",
						     json_count(clock_ns(CLOCK_REALTIME)),
						     "hasEnded", true))) {
		json_decref(record);
		record = NULL;
	}
	return rewrite(deed, json_pack("{s:o}", "record", record), err);
}

/* Not every store can delete on a condition, so a write wins the right to. */
int deed_remove(struct deed *deed, struct err *err)
{
	int rc = rewrite(deed, json_pack("{s:b}", "isRemoved", true), err);

	return rc ? rc : clear_away(deed, err);
}

/* In this order: a host that comes back renews its lease, and then rewrites its deeds. */
int deed_look_up(struct server *server, const char *id, struct deed *deed, struct fleet_host *host,
		 struct err *err)
{
	for (;;) {
		int rc = deed_read(server, id, deed, err);

		if (rc || (deed->owner[0] && (rc = hosts_find(deed->owner, host, err)) != -ESRCH))
			return rc;
		disown(deed);
		if (clock_ns(CLOCK_REALTIME) < deed->sandbox->expires_ns)
			return 0;
		if ((rc = deed_remove(deed, err)) != -ESTALE)
			return rc ? rc : not_found(id, err);
	}
}

/* The values of injected headers stay on this host, and what only it can use. */
static json_t *describe(struct hosted *sandbox, const struct sandbox_record *stored)
{
	json_auto_t *own = hosted_record(sandbox);
	json_t *record = json_copy(own);

	json_object_del(record, "headers");
	json_object_del(record, "pushedManifest");
	json_object_set_new(record, "fleet", json_string(fleet_id()));
	return json_pack("{s:s, s:b, s:o, s:o, s:o, s:o, s:o}", "owner", hosts_own_id(),
			 "isRunning", !sandbox->is_paused, "cpus", json_count(sandbox->cpus),
			 "memory", json_count(sandbox->memory), "disk", json_count(stored->disk),
			 "createdNs", json_count(sandbox->created_ns), "record", record);
}

static int write_deed(struct hosted *sandbox, const char *condition, struct err *err)
{
	struct sandbox_record stored;
	int rc = sandbox_record_read(&sandbox->server->client.store, sandbox->id, &stored, err);
	json_auto_t *object = rc ? NULL : describe(sandbox, &stored);

	return rc ? rc : sealed_put(key_of(sandbox->id).text, object, condition, NULL, err);
}

static int write_first_deed(struct hosted *sandbox, struct err *err)
{
	int rc = roster_add(sandbox, err);

	return rc ? rc : write_deed(sandbox, S3_IF_ABSENT, err);
}

static int write_next_deed(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	SCOPED_DEED deed = {0};
	int rc = deed_read(sandbox->server, sandbox->id, &deed, err);

	if (rc == -ENOENT && !is_text_member(record, "fleet", fleet_id()))
		return write_first_deed(sandbox, err);
	if (rc == -ENOENT || (!rc && strcmp(deed.owner, hosts_own_id()) != 0))
		return err_set(err, EOWNERDEAD, "sandbox %s has ended, or moved to another host",
			       sandbox->id);
	if (rc || (rc = write_deed(sandbox, deed.stamp.etag, err)))
		return rc;

	const char *before = text_member(json_object_get(deed.object, "record"), "pushed");
	struct err ignored;

	/* Or it goes when the sandbox does. */
	if (before && !is_text_member(record, "pushed", before))
		ignore_failure(
			s3_delete(fleet_bucket(), store_path("sandboxes", before).text, &ignored));
	return 0;
}

int deed_update(struct hosted *sandbox, bool is_new, struct err *err)
{
	SCOPED_LOCK(&sandbox->deed_turn);

	if (sandbox->is_gone)
		return 0;
	sandbox->deed_is_stale = false;

	int rc = is_new ? write_first_deed(sandbox, err) : -ESTALE;

	while (rc == -ESTALE)
		rc = write_next_deed(sandbox, err);
	if (rc)
		sandbox->deed_is_stale = true;
	return rc;
}
