#include <inttypes.h>
#include <stdio.h>

#include "tools/serve/egress_change.h"
#include "tools/serve/fleet/custody.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/fleet/lease.h"
#include "tools/serve/fleet/transfer.h"
#include "tools/serve/records.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"
#include "vmm/client/lease.h"

static _Atomic unsigned arrivals;

/* No host but the one that was given them has the values of its headers. */
static json_t *network_without_headers(const json_t *record)
{
	json_t *network = json_copy(json_object_get(record, "network"));

	json_object_del(network, "rules");
	return network;
}

static int bring(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	struct sandbox handle = hosted_handle(sandbox);
	char manifest[17];
	/* Its record first, so that a crash leaves no sandbox that no server knows. */
	int rc = hosted_amend(sandbox,
			      json_pack("{s:o*}", "network", network_without_headers(record)), err);

	/* Whatever is here under its id is left over from a crash. */
	if (rc || (rc = sandbox_remove(&handle, err)) ||
	    (rc = transfer_pull(sandbox->server, "sandboxes", text_member(record, "pushed"),
				text_member(record, "pushedDigest"), err)) ||
	    (rc = sandbox_bind_to_lease(&handle, err)) || (rc = egress_review(sandbox, err)))
		return rc;
	snprintf(manifest, sizeof(manifest), "%016" PRIx64, hosted_paused_manifest(sandbox));
	return hosted_amend(sandbox, json_pack("{s:s}", "pushedManifest", manifest), err);
}

/* A deed has no `pushedManifest`, and `bring` adds it last. */
bool fleet_was_arriving(const struct server *server, const json_t *record)
{
	return server->bucket && text_member(record, "pushed") &&
	       !json_object_get(record, "pushedManifest");
}

int fleet_undo_arrival(struct server *server, const char *id, struct err *err)
{
	struct sandbox handle = {.client = &server->client, .connection = -1};

	if (text_copy(handle.id, sizeof(handle.id), id))
		return err_set(err, EINVAL, "it names no sandbox");

	int rc = sandbox_remove(&handle, err) ?: parting_note(server, id, PARTING_WHOLE, err);

	if (!rc)
		record_remove(server, HOSTED_FOLDER, id);
	return rc;
}

static void undo(struct hosted *sandbox)
{
	struct err err;

	hosted_withdraw(sandbox, ANY_USERS);
	if (fleet_undo_arrival(sandbox->server, sandbox->id, &err))
		err_report(&err);
	else /* After a failure the note stays for later. */
		ignore_failure(parting_settle(sandbox->server, sandbox->id, &err));
}

static int take(struct deed *deed, bool will_run, struct hosted **sandbox, struct err *err)
{
	struct hosted *arriving = deed->sandbox;
	uint64_t term = lease_term();
	int rc = deed_claim(deed, will_run, err);

	if (rc == -ESTALE)
		return rc;
	arriving->is_paused = true;
	arriving->users = 1;
	if (!rc && !(rc = bring(arriving, err)))
		rc = hosted_enlist(arriving, err);
	/* If the lease runs out from here on, its deed is checked with the rest of the table's. */
	if (!rc && term != lease_term())
		rc = err_set(err, EHOSTUNREACH, "this host's lease ran out meanwhile");
	if (rc) {
		undo(arriving);
		err_format_prefix(err, "cannot bring sandbox %s to this host", arriving->id);
		return -EHOSTUNREACH;
	}
	kept_remove(arriving->server, arriving->id);
	*sandbox = hosted_hold(arriving);
	return 0;
}

/* It counts before it checks, so that a drain either waits for it or stops it. */
int custody_take(struct deed *deed, bool will_run, struct hosted **sandbox, struct err *err)
{
	arrivals++;

	int rc = fleet_check_serving(deed->sandbox->server, err);

	if (!rc)
		rc = take(deed, will_run, sandbox, err);
	arrivals--;
	return rc;
}

bool custody_has_arrivals(void)
{
	return arrivals;
}
