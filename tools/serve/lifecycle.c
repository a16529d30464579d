#include "tools/serve/lifecycle.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/serve/capacity.h"
#include "tools/serve/egress.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/client/limits.h"
#include "vmm/client/text_file.h"

/* Lets the server's timer come first, and a new sandbox be taken up before it can end. */
#define KEEPER_GRACE_MS 5000
#define TICK_US 250000
/* How often every sandbox is looked at, to notice those that ended by themselves. */
#define TICKS_A_SURVEY 20
#define RETRY_PAUSE_NS (30 * NS_PER_S)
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

static int save_end(struct hosted *sandbox, uint64_t ends_ns, struct err *err)
{
	return hosted_amend(sandbox, json_pack("{s:o}", "endsNs", json_count(ends_ns)), err);
}

/* On failure the sandbox is removed. */
static int take_up(struct server *server, struct slice id, json_t *record, bool has_its_ttl,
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

	if (!rc && (!has_its_ttl || (*sandbox)->auto_pause) &&
	    (rc = arm_keeper(*sandbox, seconds, err))) {
		hosted_forget(*sandbox);
		hosted_release(*sandbox);
	}
	if (rc) {
		*sandbox = NULL;
		ignore_failure(sandbox_remove(&handle, &ignored)); /* its --ttl ends it anyway */
	}
	return rc;
}

int lifecycle_create(struct server *server, json_t *record, const struct word_list *options,
		     const char *from, struct hosted **sandbox, struct err *err)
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
	return take_up(server, text_trim(buf_slice(&out)), record, true, sandbox, err);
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

		json_object_del(record, "idempotency");
		json_object_set_new(record, "timeout", json_count(seconds));
		if (text_next_line(&ids, &id) && id.len)
			ignore_failure(take_up(parent->server, id, record, true, &child, &failure));
		report(context, child, child ? NULL : &failure);
		if (child)
			hosted_release(child);
	}
	return 0;
}

static int set_timeout(struct hosted *sandbox, uint64_t seconds, struct err *err)
{
	int rc = arm_keeper(sandbox, seconds, err);

	return rc ? rc : save_end(sandbox, after_seconds(seconds), err);
}

int lifecycle_set_timeout(struct hosted *sandbox, uint64_t seconds, enum timeout_change change,
			  struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);

	if (change == TIMEOUT_LENGTHEN && after_seconds(seconds) <= sandbox->ends_ns)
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

	if (rc || !(sandbox->is_paused = info.state == SANDBOX_IS_PAUSED))
		return rc;
	words_add(&arguments, "resume");
	words_add(&arguments, "%s", sandbox->id);
	/* The new end first, or a server that died in between would find its time up. */
	if ((rc = capacity_reserve(sandbox->server, sandbox->tenant, &room, err)) ||
	    (rc = save_end(sandbox, after_seconds(seconds), err)) ||
	    (rc = run_with_secrets(sandbox, &arguments, NULL, err)))
		return rc;
	sandbox->is_paused = false;
	return (rc = set_timeout(sandbox, seconds, err)) ? rc : 1;
}

/* Hold `turn`. */
static int pause_now(struct hosted *sandbox, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	int rc = set_keeper_ttl(sandbox, 0, err);

	if (rc == -EHOSTDOWN) {
		sandbox->is_paused = true;
		return err_set(err, EEXIST, "sandbox %s is paused already", sandbox->id);
	}
	if (rc || (rc = sandbox_pause(&handle, err)))
		return rc;
	sandbox->is_paused = true;
	return save_end(sandbox, clock_ns(CLOCK_REALTIME), err);
}

int lifecycle_pause(struct hosted *sandbox, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);

	return pause_now(sandbox, err);
}

int lifecycle_kill(struct hosted *sandbox, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	int rc = sandbox_remove(&handle, err);

	if (!rc)
		hosted_forget(sandbox);
	return rc;
}

static bool is_due(const struct hosted *sandbox, void *unused)
{
	(void)unused;
	return !sandbox->is_paused && sandbox->ends_ns <= clock_ns(CLOCK_REALTIME);
}

static void end_if_due(struct hosted *sandbox)
{
	SCOPED_LOCK(&sandbox->turn);
	struct sandbox_info info;
	struct err err;

	if (!is_due(sandbox, NULL) || hosted_describe(sandbox, &info, &err) == -ENOENT ||
	    (sandbox->is_paused = info.state == SANDBOX_IS_PAUSED))
		return;
	if (!(sandbox->auto_pause ? pause_now : lifecycle_kill)(sandbox, &err))
		return;
	err_format_prefix(&err, "the time of sandbox %s is up, but it runs on", sandbox->id);
	err_report(&err);
	sandbox->ends_ns = clock_ns(CLOCK_REALTIME) + RETRY_PAUSE_NS;
}

static void *end_in_background(void *context)
{
	struct hosted *sandbox = context;

	end_if_due(sandbox);
	sandbox->is_ending = false;
	hosted_release(sandbox);
	return NULL;
}

/* Each on a thread of its own, since a pause can take long. */
static void end_those_due(void)
{
	SCOPED_HOSTED_LIST due = hosted_select(is_due, NULL);

	for (size_t i = 0; i < due.count; i++)
		if (!atomic_exchange(&due.sandbox[i]->is_ending, true) &&
		    thread_start(end_in_background, hosted_hold(due.sandbox[i])))
			end_in_background(due.sandbox[i]);
}

static bool is_running(const struct hosted *sandbox, void *unused)
{
	(void)unused;
	return !sandbox->is_paused;
}

static void survey(void)
{
	SCOPED_HOSTED_LIST running = hosted_select(is_running, NULL);
	struct sandbox_info info;
	struct err ignored;

	for (size_t i = 0; i < running.count; i++)
		ignore_failure(hosted_describe(running.sandbox[i], &info, &ignored));
}

static void *run_timer(void *unused)
{
	for (unsigned tick = 1;; tick++) {
		usleep(TICK_US);
		end_those_due();
		if (tick % TICKS_A_SURVEY == 0)
			survey();
	}
	return unused;
}

int lifecycle_start_timer(struct err *err)
{
	int rc = thread_start(run_timer, NULL);

	return rc ? err_sys(err, rc, "cannot start a thread") : 0;
}

static int resume_on_traffic(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	uint64_t seconds = max_u64(count_member(record, "timeout", 0), MIN_AUTO_RESUME_SECONDS);

	return lifecycle_resume(
		sandbox, min_u64(seconds, sandbox->tenant->quota[QUOTA_TIMEOUT] / 1000), err);
}

int hosted_dial(struct hosted *sandbox, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	int fd = sandbox_dial(&handle, err);

	if (fd == -EHOSTDOWN && sandbox->auto_resume && (fd = resume_on_traffic(sandbox, err)) >= 0)
		fd = sandbox_dial(&handle, err);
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
