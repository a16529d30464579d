/* Joining the fleet, keeping up with it, and leaving it. */
#include "tools/serve/fleet/fleet.h"

#include <unistd.h>

#include "tools/remote/parallel.h"
#include "tools/serve/fleet/custody.h"
#include "tools/serve/fleet/forward.h"
#include "tools/serve/fleet/lease.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/fleet/shelves.h"
#include "tools/serve/fleet/sweep.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/client/lease.h"

#define TICK_US 250000
#define TICKS_A_TIDYING 8
#define RETRY_NS (3 * NS_PER_S)
#define MOST_CHORES 8
#define LINGER_NS (10 * NS_PER_S)

static _Atomic bool is_draining;
static _Atomic unsigned chores;

bool fleet_is_draining(void)
{
	return is_draining;
}

int fleet_check_serving(const struct server *server, struct err *err)
{
	if (server->bucket && is_draining)
		return err_set(err, EHOSTUNREACH, "this host is shutting down");
	if (server->bucket && !lease_is_held())
		return err_set(err, EHOSTUNREACH,
			       "this host has no lease, since it cannot reach the store");
	return 0;
}

bool fleet_has_room(const struct server *server)
{
	return !is_draining && capacity_host_has_room(server);
}

static bool is_published(struct hosted *sandbox)
{
	json_auto_t *record = hosted_record(sandbox);

	return is_text_member(record, "fleet", fleet_id());
}

/* Hold `turn`. No other host may hear of one that would run on without a lease. */
static int publish(struct hosted *sandbox, bool is_new, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	int rc = sandbox_bind_to_lease(&handle, err);

	if (rc == -EPROTONOSUPPORT && !(rc = lifecycle_interrupt(sandbox, err)))
		rc = sandbox_bind_to_lease(&handle, err);
	/* What it has pushed to another fleet's bucket is not in this one. */
	if (!rc && !is_new)
		rc = hosted_amend(sandbox, json_pack("{s:n, s:n}", "pushed", "pushedManifest"),
				  err);
	if (rc || (rc = is_new ? deed_update(sandbox, true, err) : custody_confirm(sandbox, err)))
		return rc;
	rc = hosted_amend(sandbox, json_pack("{s:s}", "fleet", fleet_id()), err);
	sandbox->deed_is_stale = false;
	return rc;
}

int fleet_take_up(struct hosted *sandbox, struct err *err)
{
	if (!sandbox->server->bucket)
		return 0;

	SCOPED_LOCK(&sandbox->turn);

	return publish(sandbox, true, err) ? -EHOSTUNREACH : 0;
}

/* Nobody can claim one whose deed is damaged, or one whose files are. */
static int confirm_one(void *list, size_t index, struct err *err)
{
	struct hosted *sandbox = ((struct hosted_list *)list)->sandbox[index];
	int rc = custody_confirm(sandbox, err);

	if (rc == -EBADMSG)
		err_report(err);
	return rc == -EBADMSG || rc == -ENOENT ? 0 : rc;
}

static int publish_one(void *list, size_t index, struct err *err)
{
	struct hosted *sandbox = ((struct hosted_list *)list)->sandbox[index];
	SCOPED_LOCK(&sandbox->turn);
	int rc = publish(sandbox, false, err);

	return rc == -ENOENT ? 0 : rc;
}

static bool is_published_as(const struct hosted *sandbox, void *wanted)
{
	return is_published((struct hosted *)sandbox) == *(bool *)wanted;
}

static int regain_lease(struct err *err)
{
	uint64_t term = lease_term();
	SCOPED_HOSTED_LIST known = hosted_select(is_published_as, &(bool){true});
	int rc = parallel_each(known.count, BUCKET_THREADS, confirm_one, &known, err);

	return rc ? rc : lease_grant(term, err);
}

static void *do_chore(void *context)
{
	struct hosted *sandbox = context;
	struct err err;
	int rc = sandbox->is_paused ? fleet_hibernate(sandbox, 0, &err)
				    : custody_confirm(sandbox, &err);

	if (rc && !sandbox->is_gone && !sandbox->next_chore_ns)
		err_report(&err);
	sandbox->next_chore_ns = rc ? monotonic_ns() + RETRY_NS : 0;
	sandbox->has_chore = false;
	hosted_release(sandbox);
	chores--;
	return NULL;
}

static bool may_need_chore(const struct hosted *sandbox, void *now_ns)
{
	return !sandbox->has_chore && sandbox->next_chore_ns <= *(uint64_t *)now_ns &&
	       (sandbox->deed_is_stale || (sandbox->is_paused && !sandbox->users));
}

static void start_chores(void)
{
	SCOPED_HOSTED_LIST due = hosted_select(may_need_chore, &(uint64_t){monotonic_ns()});

	for (size_t i = 0; i < due.count && chores < MOST_CHORES; i++) {
		struct hosted *sandbox = due.sandbox[i];

		if (!is_published(sandbox) ||
		    (!sandbox->deed_is_stale && !custody_is_unsettled(sandbox)))
			continue;
		sandbox->has_chore = true;
		chores++;
		if (thread_start(do_chore, hosted_hold(sandbox)))
			do_chore(sandbox);
	}
}

static void *keep_up(void *unused)
{
	for (struct err err;; usleep(TICK_US)) {
		/* The lease's own thread reports a bucket that does not answer. */
		if (lease_awaits_grant())
			ignore_failure(regain_lease(&err));
		if (lease_is_held() && !is_draining)
			start_chores();
	}
	return unused;
}

static void *keep_tidy(void *server)
{
	for (struct err ignored;; usleep(TICKS_A_TIDYING * TICK_US)) {
		/* After a failure their notes stay. */
		if (lease_is_held())
			ignore_failure(partings_settle_all(server, &ignored));
		kept_evict(server);
		shelves_tidy(server);
	}
	return NULL;
}

int fleet_open(struct server *server, struct err *err)
{
	int rc = 0;

	if (server->bucket && !(rc = sealed_open(server, err)) && !(rc = lease_open(server, err)))
		rc = partings_open(server, err);
	return rc ? err_wrap(err, rc, "cannot use --store") : 0;
}

int fleet_join(struct server *server, int listener, const char *pem, struct err *err)
{
	if (!server->bucket)
		return 0;

	SCOPED_HOSTED_LIST unknown = hosted_select(is_published_as, &(bool){false});
	struct fleet_host self = {0};
	int rc = forward_describe_self(server, listener, pem, &self, err);

	if (rc || (rc = shelves_join(err)) || (rc = lease_start(&self, err)) ||
	    (rc = regain_lease(err)) ||
	    (rc = parallel_each(unknown.count, BUCKET_THREADS, publish_one, &unknown, err)))
		return err_wrap(err, rc, "cannot join the fleet");
	if ((rc = thread_start(keep_up, NULL)) || (rc = thread_start(keep_tidy, server)))
		return err_sys(err, rc, "cannot start a thread");
	return sweep_start(server, err);
}

struct drain {
	struct hosted_list all;
	_Atomic size_t failures;
};

/* One failure does not keep the others here. */
static int hand_over_one(void *context, size_t index, struct err *err)
{
	struct drain *drain = context;
	struct hosted *sandbox = drain->all.sandbox[index];
	struct sandbox_info info;
	struct err ignored;

	if (!custody_hand_over(sandbox, err))
		return 0;
	ignore_failure(hosted_describe(sandbox, &info, &ignored)); /* it may just have ended */
	if (!sandbox->is_gone) {
		err_report(err);
		drain->failures++;
	}
	return 0;
}

/* They are being passed on to other hosts. A stream may never end. */
static void wait_for_requests(void)
{
	uint64_t until_ns = monotonic_ns() + LINGER_NS;

	for (const struct tenant *tenant = tenant_first(); tenant; tenant = tenant->next)
		while (tenant->open_requests && monotonic_ns() < until_ns)
			usleep(TICK_US / 10);
}

int fleet_drain(struct server *server, struct err *err)
{
	if (!server->bucket)
		return 0;
	is_draining = true;
	lease_announce();
	for (bool is_done = false; !is_done; usleep(is_done ? 0 : TICK_US / 10)) {
		/* First: one that is starting is in the table before it stops counting. */
		bool is_quiet = !capacity_has_reservations() && !custody_has_arrivals();
		struct drain drain = {.all = hosted_select(NULL, NULL)};

		ignore_failure(
			parallel_each(drain.all.count, MOST_CHORES, hand_over_one, &drain, err));
		is_done = is_quiet && !drain.all.count;
		hosted_list_free(&drain.all);
		if (drain.failures)
			return err_set(err, EIO,
				       "%zu sandboxes are still on this host, and whole (start the "
				       "server again to hand them over)",
				       (size_t)drain.failures);
	}

	wait_for_requests();

	int rc = partings_settle_all(server, err);

	return rc ? rc : lease_give_up(err);
}
