#include "tools/serve/lifecycle.h"

#include <inttypes.h>

#include "tools/serve/egress.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/client/limits.h"
#include "vmm/client/text_file.h"

/* Lets the server's timer come first, and a new sandbox be taken up before it can end. */
#define KEEPER_GRACE_MS 5000
#define RETRY_SECONDS 30
#define MIN_AUTO_RESUME_SECONDS 300

static uint64_t after_seconds(uint64_t seconds)
{
	return clock_ns(CLOCK_REALTIME) + seconds * NS_PER_S;
}

static uint64_t keeper_ttl_ms(uint64_t seconds)
{
	return seconds * 1000 + KEEPER_GRACE_MS;
}

static int set_keeper_ttl(struct hosted *sandbox, uint64_t ms, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	struct limit_changes changes = NO_LIMIT_CHANGES;

	changes.ttl_ms = ms;
	return sandbox_update(&handle, &changes, err);
}

static int arm_keeper(struct hosted *sandbox, uint64_t seconds, struct err *err)
{
	return set_keeper_ttl(sandbox, sandbox->auto_pause ? 0 : keeper_ttl_ms(seconds), err);
}

static uint64_t seconds_left(const struct hosted *sandbox)
{
	uint64_t ends_ns = sandbox->ends_ns;

	return (ends_ns - min_u64(ends_ns, after_seconds(0))) / NS_PER_S;
}

/* On failure the sandbox is removed. */
static int take_up(struct server *server, struct reservation *room, struct slice id, json_t *record,
		   struct hosted **sandbox, struct err *err)
{
	struct sandbox handle = {.client = &server->client, .connection = -1};
	uint64_t seconds = count_member(record, "timeout", 0);
	struct err ignored;

	if (id.len != SANDBOX_ID_BYTES - 1)
		return err_set(err, EIO, "vmm gave no sandbox's id");
	memcpy(handle.id, id.data, id.len);
	json_object_set_new(record, "endsNs", json_count(after_seconds(seconds)));

	int rc = hosted_adopt(server, handle.id, record, sandbox, err);
	/* The keeper's --ttl may count from when the room was reserved. */
	bool was_slow = monotonic_ns() - room->since_ns > KEEPER_GRACE_MS * NS_PER_MS / 2;

	if (!rc) {
		capacity_settle(room, *sandbox);
		if (was_slow || (*sandbox)->auto_pause)
			rc = arm_keeper(*sandbox, seconds, err);
		if (rc || (rc = fleet_take_up(*sandbox, err))) {
			hosted_forget(*sandbox);
			hosted_release(*sandbox);
		}
	}
	if (rc) {
		*sandbox = NULL;
		ignore_failure(sandbox_remove(&handle, &ignored)); /* its --ttl ends it anyway */
	}
	return rc;
}

int lifecycle_create(struct server *server, struct reservation *room, json_t *record,
		     const struct word_list *options, const char *from, struct hosted **sandbox,
		     struct err *err)
{
	SCOPED_WORDS arguments = {0};
	SCOPED_WORDS env = {0};
	SCOPED_BUF out = {0};

	words_add(&arguments, "create");
	/* Even one that is to be paused: a server that died now would never hear of it. */
	words_add(&arguments, "--ttl=%" PRIu64 "ms",
		  keeper_ttl_ms(count_member(record, "timeout", 0)));
	words_add_all(&arguments, options);

	int rc = egress_words(server, record, &arguments, &env, err);

	words_add(&arguments, "%s", from);
	if (rc || (rc = program_run(server, &arguments, &env, &out, err)))
		return rc;
	return take_up(server, room, text_trim(buf_slice(&out)), record, sandbox, err);
}

/* For a command that starts a gateway from a sandbox's stored settings. */
static int run_with_secrets(struct hosted *sandbox, const struct word_list *arguments,
			    struct buf *out, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	SCOPED_WORDS env = {0};

	egress_secrets(record, &env);
	return program_run(sandbox->server, arguments, &env, out, err);
}

int lifecycle_fork(struct hosted *parent, uint64_t count, uint64_t seconds, child_fn *report,
		   void *context, struct err *err)
{
	static const char *const not_inherited[] = {"idempotency",   "hasEnded", "hasLostWork",
						    "fleet",         "pushed",   "pushedDigest",
						    "pushedManifest"};
	SCOPED_RESERVATION room = {.count = count, .memory = parent->memory};
	SCOPED_WORDS arguments = {0};
	SCOPED_BUF out = {0};
	int rc = capacity_reserve(parent->server, parent->tenant, &room, err);

	if (rc)
		return rc;
	words_add(&arguments, "fork");
	words_add(&arguments, "--count=%" PRIu64, count);
	words_add(&arguments, "--ttl=%" PRIu64 "ms", keeper_ttl_ms(seconds));
	words_add(&arguments, "%s", parent->id);

	SCOPED_LOCK(&parent->turn); /* so that the children's record matches their network */
	json_auto_t *inherited = hosted_record(parent);
	struct slice id;

	if ((rc = run_with_secrets(parent, &arguments, &out, err)) && !out.len)
		return rc;
	for (struct slice ids = buf_slice(&out); count; count--) {
		json_auto_t *record = json_copy(inherited);
		struct hosted *child = NULL;
		struct err failure = *err;

		for (size_t i = 0; i < ARRAY_LEN(not_inherited); i++)
			json_object_del(record, not_inherited[i]);
		json_object_set_new(record, "timeout", json_count(seconds));
		if (text_next_line(&ids, &id) && id.len)
			ignore_failure(
				take_up(parent->server, &room, id, record, &child, &failure));
		report(context, child, child ? NULL : &failure);
		if (child)
			hosted_release(child);
	}
	return 0;
}

static int set_timeout(struct hosted *sandbox, uint64_t seconds, struct err *err)
{
	int rc = arm_keeper(sandbox, seconds, err);

	sandbox->spared_until_ns = 0;
	if (rc)
		return rc;
	return hosted_amend(sandbox,
			    json_pack("{s:o, s:b, s:b}", "endsNs",
				      json_count(after_seconds(seconds)), "hasEnded", false,
				      "hasLostWork", false),
			    err);
}

int lifecycle_set_timeout(struct hosted *sandbox, uint64_t seconds, enum timeout_change change,
			  struct err *err)
{
	int rc = lifecycle_continue(sandbox, err);

	if (rc)
		return rc;

	SCOPED_LOCK(&sandbox->turn);

	if (change == TIMEOUT_LENGTHEN && !sandbox->is_paused &&
	    after_seconds(seconds) <= sandbox->ends_ns)
		return 0;
	return set_timeout(sandbox, seconds, err);
}

int lifecycle_resume(struct hosted *sandbox, uint64_t seconds, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);
	SCOPED_RESERVATION room = {.count = 1, .memory = sandbox->memory, .is_resume = true};
	SCOPED_WORDS arguments = {0};
	struct sandbox_info info;
	int rc = hosted_describe(sandbox, &info, err);

	if (rc)
		return rc;
	hosted_note_state(sandbox);
	if (!sandbox->is_paused)
		return 0;
	if (hosted_is_interrupted(sandbox))
		seconds = max_u64(seconds, seconds_left(sandbox) + 1);
	words_add(&arguments, "resume");
	words_add(&arguments, "%s", sandbox->id);
	/*
	 * The new end first, or a server that died in between would find its time up. Only that, so
	 * that one which fails to resume is kept as it was.
	 */
	if ((rc = capacity_reserve(sandbox->server, sandbox->tenant, &room, err)) ||
	    (rc = hosted_amend(sandbox,
			       json_pack("{s:o}", "endsNs", json_count(after_seconds(seconds))),
			       err)) ||
	    (rc = run_with_secrets(sandbox, &arguments, NULL, err)))
		return rc;
	capacity_settle(&room, sandbox);
	return (rc = set_timeout(sandbox, seconds, err)) ? rc : 1;
}

int lifecycle_continue(struct hosted *sandbox, struct err *err)
{
	int rc = hosted_is_interrupted(sandbox) ? lifecycle_resume(sandbox, 0, err) : 0;

	return rc < 0 ? rc : 0;
}

static int pause_keeper(struct hosted *sandbox, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);

	sandbox->is_pausing = true;

	int rc = sandbox_pause(&handle, err);

	sandbox->is_pausing = false;
	return rc;
}

/* Hold `turn`. */
static int stop_guest(struct hosted *sandbox, struct err *err)
{
	int rc = set_keeper_ttl(sandbox, 0, err);

	if (rc == -EHOSTDOWN) {
		sandbox->is_paused = true;
		return err_set(err, EEXIST, "sandbox %s is paused already", sandbox->id);
	}
	if (!rc && (rc = pause_keeper(sandbox, err))) {
		struct err ignored;

		/* If this fails too, the timer still ends it. */
		ignore_failure(arm_keeper(sandbox, seconds_left(sandbox), &ignored));
	}
	if (!rc)
		sandbox->is_paused = true;
	return rc;
}

int lifecycle_interrupt(struct hosted *sandbox, struct err *err)
{
	int rc = stop_guest(sandbox, err);

	return rc == -EEXIST ? 0 : rc;
}

/* Hold `turn`. */
static int pause_now(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	int rc = stop_guest(sandbox, err);

	/* One that only the fleet has paused still runs, as far as its owner can tell. */
	if (rc && (rc != -EEXIST || !sandbox->server->bucket || flag_member(record, "hasEnded")))
		return rc;
	return hosted_amend(
		sandbox,
		json_pack("{s:o, s:b}", "endsNs", json_count(after_seconds(0)), "hasEnded", true),
		err);
}

int lifecycle_pause(struct hosted *sandbox, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);

	return pause_now(sandbox, err);
}

int lifecycle_kill(struct hosted *sandbox, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	int rc = sandbox->has_left ? 0 : sandbox_remove(&handle, err);

	if (!rc)
		hosted_forget(sandbox);
	return sandbox->has_left ? hosted_describe(sandbox, &(struct sandbox_info){0}, err) : rc;
}

int lifecycle_set_retention(struct hosted *sandbox, uint64_t seconds, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);

	return hosted_amend(sandbox,
			    json_pack("{s:o, s:o}", "pausedRetentionSeconds",
				      seconds ? json_count(seconds) : json_null(), "retainedFromNs",
				      json_count(after_seconds(0))),
			    err);
}

void lifecycle_end_if_due(struct hosted *sandbox)
{
	SCOPED_LOCK(&sandbox->turn);
	json_auto_t *record = hosted_record(sandbox);
	struct sandbox_info info;
	struct err err;

	if (hosted_describe(sandbox, &info, &err) == -ENOENT || sandbox->has_left)
		return;
	hosted_note_state(sandbox);
	if (hosted_due_ns(sandbox) > after_seconds(0))
		return;

	/* One that a command of vmm's resumed goes back to how its owner left it. */
	bool is_kept =
		!sandbox->is_paused && (sandbox->auto_pause || flag_member(record, "hasEnded"));

	if (!(is_kept ? pause_now : lifecycle_kill)(sandbox, &err))
		return;
	err_format_prefix(&err, "the time of sandbox %s is up, but it stays", sandbox->id);
	err_report(&err);
	sandbox->spared_until_ns = after_seconds(RETRY_SECONDS);
}

static int resume_on_traffic(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	uint64_t seconds = max_u64(count_member(record, "timeout", 0), MIN_AUTO_RESUME_SECONDS);

	if (!sandbox->auto_resume)
		return lifecycle_continue(sandbox, err);
	return lifecycle_resume(
		sandbox, min_u64(seconds, sandbox->tenant->quota[QUOTA_TIMEOUT] / 1000), err);
}

int hosted_dial(struct hosted *sandbox, struct err *err)
{
	/* A keeper that is pausing still takes connections, and then fails them. */
	if (sandbox->is_pausing) {
		pthread_mutex_lock(&sandbox->turn);
		pthread_mutex_unlock(&sandbox->turn);
	}

	struct sandbox handle = hosted_handle(sandbox);
	int fd = sandbox_dial(&handle, err);

	if (fd == -EHOSTDOWN && hosted_wakes_on_traffic(sandbox) &&
	    (fd = resume_on_traffic(sandbox, err)) >= 0)
		fd = sandbox_dial(&handle, err);
	if (fd < 0 && sandbox->has_left)
		return hosted_describe(sandbox, &(struct sandbox_info){0}, err);
	if (fd != -EHOSTDOWN && fd != -ESRCH && fd != -ESHUTDOWN && fd != -ENOENT)
		return fd;
	/* The SDKs look for these words. */
	return err_set(err, EHOSTDOWN, "sandbox %s was not found%s", sandbox->id,
		       fd == -EHOSTDOWN ? " running (connect to it to resume it)" : "");
}

static int dial(void *sandbox, struct err *err)
{
	return hosted_dial(sandbox, err);
}

struct dialer hosted_dialer(struct hosted *sandbox)
{
	return (struct dialer){dial, sandbox};
}
