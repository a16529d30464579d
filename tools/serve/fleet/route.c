/* Finding the sandbox that a request names: here, on another host, or only in the bucket. */
#include <stdlib.h>

#include "tools/serve/fleet/canvass.h"
#include "tools/serve/fleet/custody.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/fleet/forward.h"
#include "tools/serve/fleet/lease.h"
#include "tools/serve/fleet/shelves.h"
#include "tools/serve/sandbox_json.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/shape.h"
#include "tools/serve/signature.h"
#include "tools/serve/thread.h"
#include "vmm/base/fd.h"

#define REMEMBERED_OWNERS 1024
#define REMEMBERED_NS (10 * NS_PER_S)
/* Each lost race means that another request has got somewhere. */
#define MOST_TRIES 8

enum outcome {
	HANDLED_HERE,
	OWNED_ELSEWHERE,
};

/* Only a hint: a host that no longer owns a sandbox looks for it afresh. */
static struct {
	pthread_mutex_t lock;
	struct owner {
		struct hosted *sandbox;
		struct fleet_host host;
		uint64_t until_ns;
	} slot[REMEMBERED_OWNERS];
} owners = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct owner *slot_of(const char *id)
{
	return &owners.slot[strtoull(id, NULL, 16) % REMEMBERED_OWNERS];
}

static void remember_owner(struct hosted *sandbox, const struct fleet_host *host)
{
	SCOPED_LOCK(&owners.lock);
	struct owner *slot = slot_of(sandbox->id);

	if (slot->sandbox)
		hosted_release(slot->sandbox);
	*slot = (struct owner){hosted_hold(sandbox), *host, monotonic_ns() + REMEMBERED_NS};
}

static void forget_owner(const char *id)
{
	SCOPED_LOCK(&owners.lock);

	slot_of(id)->until_ns = 0;
}

static struct hosted *recall_owner(const char *id, struct fleet_host *host)
{
	SCOPED_LOCK(&owners.lock);
	struct owner *slot = slot_of(id);

	if (monotonic_ns() >= slot->until_ns || strcmp(slot->sandbox->id, id) != 0)
		return NULL;
	*host = slot->host;
	return hosted_hold(slot->sandbox);
}

/* Takes the reference. */
static void set_sandbox(struct exchange *exchange, struct hosted *sandbox, bool is_used)
{
	if (exchange->sandbox)
		hosted_release(exchange->sandbox);
	exchange->sandbox = sandbox;
	exchange->uses_sandbox = is_used;
}

static bool use_own(struct exchange *exchange, const char *id)
{
	struct hosted *sandbox = hosted_use(id);

	if (sandbox)
		set_sandbox(exchange, sandbox, true);
	return sandbox;
}

/* Before another host, or this one's disk, does any work for it. Takes the reference. */
static int authorize(struct exchange *exchange, struct hosted *sandbox)
{
	enum credential credential = exchange->route->credential;

	set_sandbox(exchange, sandbox, false);
	if (credential == NEEDS_KEY)
		return hosted_find_named(exchange);

	/* Only /files checks its own. */
	int rc = credential != NEEDS_NOTHING    ? hosted_authorize(exchange, credential)
		 : signature_is_shown(exchange) ? signature_authorize(exchange)
						: hosted_authorize(exchange, NEEDS_ACCESS_TOKEN);

	exchange->is_trusted = !rc;
	return rc;
}

static bool is_route(const struct exchange *exchange, const char *method, const char *ending)
{
	const char *path = exchange->route->path;

	return exchange->route->credential == NEEDS_KEY && !strcmp(exchange->method, method) &&
	       strlen(path) >= strlen(ending) &&
	       !strcmp(path + strlen(path) - strlen(ending), ending);
}

static bool is_resume(const struct exchange *exchange)
{
	return is_route(exchange, "POST", "/connect") || is_route(exchange, "POST", "/resume");
}

static bool is_farewell(const struct exchange *exchange)
{
	return is_route(exchange, "POST", "/pause") ||
	       is_route(exchange, "DELETE", "/sandboxes/{}");
}

static int keep_reply(struct exchange *exchange)
{
	(void)exchange;
	return 0;
}

static int answered(struct exchange *exchange, int rc)
{
	static const struct route route = {.path = "*", .handle = keep_reply};

	exchange->route = &route;
	return rc;
}

static int refuse_for_now(struct exchange *exchange, const struct err *err)
{
	return refuse(exchange, 503, "%s", err->text);
}

/* A random one, so that the hosts that are full do not all choose the same. */
static bool find_room(struct exchange *exchange, struct fleet_host *found)
{
	SCOPED_BUF hosts = {0};
	struct err ignored;
	size_t start;

	/* What came here for room goes no further. */
	if (forward_count(exchange) >= (fleet_is_draining() ? MAX_FORWARDS : 1) ||
	    hosts_list(&hosts, &ignored))
		return false;

	const struct fleet_host *host = (const struct fleet_host *)hosts.data;
	size_t count = hosts.len / sizeof(*host);

	random_bytes(&start, sizeof(start));
	for (size_t i = 0; i < count; i++) {
		*found = host[(start % count + i) % count];
		if (found->has_room && strcmp(found->id, hosts_own_id()) != 0)
			return true;
	}
	return false;
}

static bool needs_it_running(const struct exchange *exchange)
{
	return is_route(exchange, "POST", "/timeout") || is_route(exchange, "POST", "/refreshes") ||
	       is_route(exchange, "PUT", "/network");
}

/* Returns an outcome, -ESTALE, or -ECANCELED after a refusal. */
static int wake(struct exchange *exchange, struct deed *deed, struct fleet_host *host)
{
	bool will_run = exchange->route->credential != NEEDS_KEY || needs_it_running(exchange) ||
			is_resume(exchange);
	struct hosted *sandbox;
	struct err err;

	if (!fleet_has_room(exchange->server)) {
		if (find_room(exchange, host))
			return OWNED_ELSEWHERE;
		if (will_run && !fleet_is_draining())
			return refuse(exchange, 429,
				      "the host is full, and knows of none with room");
	}

	int rc = custody_take(deed, will_run, &sandbox, &err);

	if (rc == -ESTALE)
		return rc;
	if (rc) {
		err_report(&err);
		return refuse_for_now(exchange, &err);
	}
	set_sandbox(exchange, sandbox, true);
	return HANDLED_HERE;
}

static int answer_change(struct exchange *exchange, int rc, const struct err *err)
{
	if (rc)
		return rc == -ESTALE ? rc : refuse_for_now(exchange, err);
	return answered(exchange, reply_empty(exchange, 204));
}

/* The fleet may have paused it, and would then remove it at its timeout. */
static int pause_unowned(struct exchange *exchange, struct deed *deed)
{
	json_auto_t *record = hosted_record(deed->sandbox);
	bool seemed_to_run = hosted_is_interrupted(deed->sandbox);
	struct err err;
	int rc = flag_member(record, "hasEnded") ? 0 : deed_note_pause(deed, &err);

	if (rc || seemed_to_run)
		return answer_change(exchange, rc, &err);
	return refuse(exchange, 409, "sandbox %s is paused already", deed->sandbox->id);
}

/* What can be answered from its deed alone is, so that it costs no download. */
static int meet_unowned(struct exchange *exchange, struct deed *deed, struct fleet_host *host)
{
	const char *id = deed->sandbox->id;
	bool has_key = exchange->route->credential == NEEDS_KEY;
	struct err err;

	if (is_route(exchange, "DELETE", "/sandboxes/{}")) {
		int rc = deed_remove(deed, &err);

		kept_remove(exchange->server, id);
		return answer_change(exchange, rc, &err);
	}
	if (!deed->was_pushed)
		return refuse(exchange, has_key ? 404 : 502,
			      "sandbox %s was not found: its host is lost, and it was never paused",
			      id);
	if (is_route(exchange, "GET", "/sandboxes/{}"))
		return answered(
			exchange,
			reply_json(exchange, 200, sandbox_json_detail(deed->sandbox, &deed->info)));
	if (is_route(exchange, "GET", "/metrics"))
		return answered(exchange, reply_json(exchange, 200, json_array()));
	if (is_route(exchange, "POST", "/pause"))
		return pause_unowned(exchange, deed);
	if (needs_it_running(exchange) && !hosted_is_interrupted(deed->sandbox))
		return refuse(exchange, 409, "sandbox %s is paused already", id);
	/* The SDKs look for these words. */
	if (!has_key && !hosted_wakes_on_traffic(deed->sandbox))
		return refuse(exchange, 502,
			      "sandbox %s was not found running (connect to it to resume it)", id);
	return wake(exchange, deed, host);
}

static int look_in_bucket(struct exchange *exchange, const char *id, struct fleet_host *host)
{
	SCOPED_GATE(id);
	SCOPED_DEED deed = {0};
	struct err err;

	/* Again, or a queue at the gate would wait for the bucket once for each of its members. */
	if (!lease_is_held() && fleet_check_serving(exchange->server, &err))
		return refuse_for_now(exchange, &err);
	if (use_own(exchange, id))
		return HANDLED_HERE;

	int rc = parting_settle(exchange->server, id, &err);

	if (rc || (rc = deed_look_up(exchange->server, id, &deed, host, &err))) {
		set_sandbox(exchange, NULL, false); /* its route refuses in its own way */
		return rc == -ENOENT ? HANDLED_HERE : refuse_for_now(exchange, &err);
	}
	if ((rc = authorize(exchange, hosted_hold(deed.sandbox))))
		return rc;
	if (!deed.owner[0] || !strcmp(deed.owner, hosts_own_id()))
		return meet_unowned(exchange, &deed, host);
	if (!is_farewell(exchange))
		remember_owner(deed.sandbox, host);
	return OWNED_ELSEWHERE;
}

/* While this host drains, one that is wanted goes first, and its request follows it. */
static int send_ahead(struct exchange *exchange, const char *id)
{
	struct hosted *sandbox = hosted_look_up(id);
	int rc = sandbox ? authorize(exchange, sandbox) : 0;
	struct err err;

	if (!rc && sandbox && custody_hand_over(sandbox, &err) && !sandbox->is_gone)
		return refuse_for_now(exchange, &err);
	return rc;
}

static int route_to_sandbox(struct exchange *exchange, const char *id)
{
	struct fleet_host host;
	struct err err;
	int rc;

	if (!lease_is_held() && fleet_check_serving(exchange->server, &err))
		return refuse_for_now(exchange, &err);
	if (fleet_is_draining() && (rc = send_ahead(exchange, id)))
		return rc;
	if (use_own(exchange, id))
		return 0;
	/* Or the wake would go to its former owner, whatever the balancer has chosen. */
	if (is_resume(exchange) || is_farewell(exchange))
		forget_owner(id);

	struct hosted *recalled = forward_count(exchange) ? NULL : recall_owner(id, &host);

	if (recalled &&
	    ((rc = authorize(exchange, recalled)) || !forward_to(exchange, &host, &err)))
		return rc;
	rc = -ESTALE;
	for (int tries = 0; rc == -ESTALE && tries < MOST_TRIES; tries++)
		rc = look_in_bucket(exchange, id, &host);
	if (rc == -ESTALE || (rc == OWNED_ELSEWHERE && forward_count(exchange) >= MAX_FORWARDS))
		return refuse(exchange, 503, "sandbox %s is moving between hosts", id);
	if (rc != OWNED_ELSEWHERE)
		return rc;
	return forward_to(exchange, &host, &err) ? refuse_for_now(exchange, &err) : 0;
}

int fleet_route(struct exchange *exchange)
{
	const char *id = strstr(exchange->route->path, "/sandboxes/{}") ? exchange->parameter[0]
			 : exchange->route->credential != NEEDS_KEY     ? exchange->sandbox_id
									: "";
	struct fleet_host host;
	struct err ignored;

	if (!exchange->server->bucket ||
	    !strncmp(exchange->route->path, SHARE_PREFIX, strlen(SHARE_PREFIX)))
		return 0;
	if (sandbox_is_id(id))
		return route_to_sandbox(exchange, id) ?: canvass_for_owner(exchange);
	/* If that fails, this host refuses it. */
	if (exchange->route->handle == sandbox_create_handler &&
	    !fleet_has_room(exchange->server) && find_room(exchange, &host))
		ignore_failure(forward_to(exchange, &host, &ignored));
	return *id ? 0 : canvass_for_owner(exchange) ?: shelves_route(exchange);
}
