/*
 * One walk of the roster for the whole fleet. Its place is a record in the bucket, and whichever
 * host first finds that old enough moves it on and does a batch. So the pace is the same for any
 * number of hosts and sandboxes.
 */
#include "tools/serve/fleet/sweep.h"

#include <unistd.h>

#include "tools/remote/parallel.h"
#include "tools/serve/fleet/lease.h"
#include "tools/serve/fleet/roster.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

#define PLACE_OBJECT "sweep"
#define BATCH 1000
#define THREADS 4
/* With the default lease: a batch a minute, and an hour between walks. */
#define LEASES_A_BATCH 2
#define LEASES_A_REST 120
#define LONG_GONE_SECONDS (24 * 3600)

struct batch {
	struct server *server;
	size_t count;
	struct roster_entry entry[BATCH];
};

static int note_entry(void *context, const struct roster_entry *entry)
{
	struct batch *batch = context;

	batch->entry[batch->count++] = *entry;
	return batch->count == BATCH;
}

static bool is_long_gone(const char *host)
{
	struct s3_stamp stamp;
	struct err ignored;
	int rc = s3_head(fleet_bucket(), store_path("hosts", host).text, &stamp, &ignored);

	return rc == -ENOENT || (!rc && stamp.age_s > LONG_GONE_SECONDS);
}

/* The look itself removes one whose retention is over. What fails waits for the next walk. */
static int sweep_one(void *context, size_t index, struct err *err)
{
	const struct batch *batch = context;
	SCOPED_DEED deed = {0};
	int rc = roster_look_up(batch->server, &batch->entry[index], &deed, err);

	if (!rc && !deed.owner[0] && !deed.was_pushed &&
	    is_long_gone(text_member(deed.object, "owner")))
		rc = deed_remove(&deed, err);
	return rc == -EHOSTUNREACH ? rc : 0;
}

/* An empty one is the end of a walk. */
static int move_place(const struct batch *batch, const char *condition, struct err *err)
{
	const struct roster_entry *last = &batch->entry[BATCH - 1];
	json_auto_t *place =
		batch->count < BATCH
			? json_object()
			: json_pack("{s:s, s:s, s:I}", "tenant", last->tenant, "id", last->id,
				    "createdNs", (json_int_t)last->created_ns);

	return sealed_put(PLACE_OBJECT, place, condition, NULL, err);
}

static int take_turn(struct server *server, struct err *err)
{
	struct batch batch = {.server = server};
	struct s3_stamp stamp = {.age_s = UINT64_MAX};
	json_auto_t *place = NULL;
	int rc = sealed_get(PLACE_OBJECT, &place, &stamp, err);
	const char *condition = rc == -ENOENT ? S3_IF_ABSENT : stamp.etag;
	struct roster_entry after = {.created_ns = count_member(place, "createdNs", 0)};

	if (rc && rc != -ENOENT && rc != -EBADMSG)
		return rc;
	text_copy(after.tenant, sizeof(after.tenant), text_member(place, "tenant") ?: "");
	text_copy(after.id, sizeof(after.id), text_member(place, "id") ?: "");
	if (!rc && stamp.age_s < server->lease_seconds *
					 (after.tenant[0] ? LEASES_A_BATCH : LEASES_A_REST))
		return 0;
	if ((rc = roster_walk_all(&after, note_entry, &batch, err)) < 0 ||
	    (rc = move_place(&batch, condition, err)))
		return rc;
	return parallel_each(batch.count, THREADS, sweep_one, &batch, err);
}

static void *keep_sweeping(void *context)
{
	struct server *server = context;

	for (struct err ignored;;) {
		sleep((unsigned)server->lease_seconds);
		/* The lease's own thread reports a bucket that does not answer. */
		if (lease_may_judge())
			ignore_failure(take_turn(server, &ignored));
	}
	return NULL;
}

int sweep_start(struct server *server, struct err *err)
{
	int rc = thread_start(keep_sweeping, server);

	return rc ? err_sys(err, rc, "cannot start a thread") : 0;
}
