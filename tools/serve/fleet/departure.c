#include <inttypes.h>
#include <stdio.h>

#include "tools/serve/fleet/custody.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/fleet/transfer.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/records.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/base/fd.h"

#define SERIAL_CHARS 16

/* Whoever learns of it finds it again through the bucket. */
static void drop_stale_copy(struct hosted *sandbox, struct err *why)
{
	SCOPED_GATE(sandbox->id);
	struct sandbox handle = hosted_handle(sandbox);
	struct err err;

	if (!hosted_withdraw(sandbox, ANY_USERS))
		return;
	err_format_prefix(why, "dropping this host's copy");
	err_report(why);
	if (sandbox_remove(&handle, &err))
		err_report(&err);
	else
		hosted_remove_record(sandbox);
}

int custody_confirm(struct hosted *sandbox, struct err *err)
{
	int rc = deed_update(sandbox, false, err);

	if (rc == -EOWNERDEAD)
		drop_stale_copy(sandbox, err);
	return rc == -EOWNERDEAD ? 0 : rc;
}

static bool is_pushed(struct hosted *sandbox, const json_t *record)
{
	char manifest[17];

	snprintf(manifest, sizeof(manifest), "%016" PRIx64, hosted_paused_manifest(sandbox));
	return is_text_member(record, "pushedManifest", manifest);
}

/* The values of its headers are nowhere else. */
static bool is_pinned(const json_t *record)
{
	return json_array_size(json_object_get(record, "headers"));
}

bool custody_is_unsettled(struct hosted *sandbox)
{
	json_auto_t *record = hosted_record(sandbox);

	return !is_pinned(record) || !is_pushed(sandbox, record);
}

/* Under a new name each time, so that a slow push of a former owner's can replace nothing. */
static int push(struct hosted *sandbox, struct err *err)
{
	char serial[SERIAL_CHARS + 1], name[SANDBOX_ID_BYTES + sizeof(serial)], manifest[17];
	char digest[DIGEST_BYTES];

	random_hex(serial, SERIAL_CHARS);
	snprintf(name, sizeof(name), "%s.%s", sandbox->id, serial);
	snprintf(manifest, sizeof(manifest), "%016" PRIx64, hosted_paused_manifest(sandbox));

	int rc = transfer_push(sandbox->server, sandbox->id, name, digest, err);

	if (rc)
		return rc;
	if (sandbox->is_gone)
		return s3_delete(fleet_bucket(), store_path("sandboxes", name).text, err);
	return hosted_amend(sandbox,
			    json_pack("{s:s, s:s, s:s}", "pushed", name, "pushedDigest", digest,
				      "pushedManifest", manifest),
			    err);
}

/*
 * This host's copy goes first: a release whose answer is lost may have let another host run it.
 * Until the bucket has heard, requests come here, and take it back.
 */
static int give_up(struct hosted *sandbox, unsigned users, struct err *err)
{
	struct server *server = sandbox->server;
	SCOPED_GATE(sandbox->id);
	SCOPED_FD folder = -1;

	if (sandbox_dir_probe(&server->client.store, sandbox->id, &folder) != SANDBOX_IS_PAUSED)
		return 0;

	json_auto_t *record = hosted_record(sandbox);

	/* A command of vmm's may have resumed and paused it since the push. */
	if (!is_pushed(sandbox, record) || sandbox->is_gone || sandbox->users > users)
		return 0;

	int rc = parting_note(server, sandbox->id, PARTING_WHOLE, err);

	if (rc || !hosted_withdraw(sandbox, users))
		return rc;
	kept_add(server, sandbox->id, hosted_paused_manifest(sandbox));
	sandbox_dir_remove(&server->client.store, sandbox->id);
	hosted_remove_record(sandbox);
	return parting_settle(server, sandbox->id, err);
}

/* Hold `turn`. */
static int hibernate(struct hosted *sandbox, unsigned users, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	int rc = 0;

	hosted_note_state(sandbox);
	if (sandbox->is_gone || !sandbox->is_paused)
		return 0;
	if (!is_pushed(sandbox, record))
		rc = push(sandbox, err);
	if (!rc)
		rc = custody_confirm(sandbox, err);
	if (rc)
		return err_wrap(err, EHOSTUNREACH,
				"sandbox %s is paused, but so far only on this host", sandbox->id);
	return is_pinned(record) && users != ANY_USERS ? 0 : give_up(sandbox, users, err);
}

int fleet_hibernate(struct hosted *sandbox, unsigned users, struct err *err)
{
	if (!sandbox->server->bucket)
		return 0;

	SCOPED_LOCK(&sandbox->turn);

	return hibernate(sandbox, users, err);
}

int custody_hand_over(struct hosted *sandbox, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);
	int rc = sandbox->is_gone ? 0 : lifecycle_interrupt(sandbox, err);

	return rc ? rc : hibernate(sandbox, ANY_USERS, err);
}
