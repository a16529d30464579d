#include <fcntl.h>
#include <sys/stat.h>

#include "tools/serve/fleet/custody.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/records.h"
#include "tools/serve/shape.h"

#define FOLDER "partings"

int partings_open(struct server *server, struct err *err)
{
	const struct store *store = &server->client.store;

	if (mkdirat(store->dir, SERVE_FOLDER "/" FOLDER, 0700) && errno != EEXIST)
		return err_sys(err, errno, "cannot create %s/" SERVE_FOLDER "/" FOLDER,
			       store->path);
	return 0;
}

int parting_note(struct server *server, const char *id, enum parting how, struct err *err)
{
	json_auto_t *note = json_pack("{s:b, s:b}", "hasEnded", how == PARTING_ENDED, "isWhole",
				      how == PARTING_WHOLE);

	return record_save(server, FOLDER, id, note, false, err);
}

static int tell_bucket(struct server *server, const char *id, const json_t *note, struct err *err)
{
	SCOPED_DEED deed = {0};
	int rc = deed_read(server, id, &deed, err);

	if (rc || strcmp(deed.owner, hosts_own_id()) != 0)
		return rc == -ENOENT ? 0 : rc;
	if (flag_member(note, "hasEnded") || !deed.was_pushed)
		return deed_remove(&deed, err);
	/* It was claimed in order to run, and never did. */
	if (flag_member(note, "isWhole"))
		deed.info.state = SANDBOX_IS_PAUSED;
	return deed_release(&deed, err);
}

int parting_settle(struct server *server, const char *id, struct err *err)
{
	json_auto_t *note = record_read(server, FOLDER, id);
	/* A crash came between the note and the removal. */
	struct hosted *present = note ? hosted_look_up(id) : NULL;
	int rc = note && (!present || present->is_gone) ? -ESTALE : 0;

	while (rc == -ESTALE)
		rc = tell_bucket(server, id, note, err);
	if (present)
		hosted_release(present);
	if (note && !rc)
		record_remove(server, FOLDER, id);
	return rc;
}

struct settling {
	struct server *server;
	struct err *err;
	int failure;
};

static int settle_one(void *context, const char *id)
{
	struct settling *settling = context;

	if (!sandbox_is_id(id))
		return 0;

	SCOPED_GATE(id);
	int rc = parting_settle(settling->server, id, settling->err);

	settling->failure = rc ? rc : settling->failure;
	return rc == -EHOSTUNREACH;
}

int partings_settle_all(struct server *server, struct err *err)
{
	struct settling settling = {server, err, 0};

	store_each(&server->client.store, SERVE_FOLDER "/" FOLDER, settle_one, &settling);
	return settling.failure;
}

void fleet_note_loss(struct server *server, const char *id)
{
	json_auto_t *earlier = server->bucket ? record_read(server, FOLDER, id) : NULL;
	struct err err;

	if (server->bucket && !earlier && parting_note(server, id, PARTING_LOST, &err))
		err_report(&err);
}

void fleet_note_end(struct hosted *sandbox)
{
	struct server *server = sandbox->server;
	struct err err;

	if (!server->bucket)
		return;
	/* A deed that is being written would come back after its removal. */
	pthread_mutex_lock(&sandbox->deed_turn);
	pthread_mutex_unlock(&sandbox->deed_turn);

	SCOPED_GATE(sandbox->id);

	kept_remove(server, sandbox->id);
	if (parting_note(server, sandbox->id, PARTING_ENDED, &err))
		err_report(&err);
	ignore_failure(parting_settle(server, sandbox->id, &err)); /* the note stays for later */
}
