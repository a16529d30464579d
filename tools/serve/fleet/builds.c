/* A build belongs to one host, which has its uploads and its log, and ends if that host does. */
#include "tools/serve/fleet/forward.h"
#include "tools/serve/fleet/lease.h"
#include "tools/serve/fleet/mirror.h"
#include "tools/serve/shape.h"
#include "tools/serve/uploads.h"
#include "vmm/base/text.h"

static bool is_unfinished(const struct version *version)
{
	return version->state == VERSION_WAITING || version->state == VERSION_BUILDING;
}

static const char *host_of(const struct version *version)
{
	const char *host = text_member(version->record, MEMBER_HOST);

	return host ? host : hosts_own_id();
}

static bool is_own(const struct version *version)
{
	return !strcmp(host_of(version), hosts_own_id());
}

struct settling {
	struct shelf *mirror;
	json_t *hosts; /* by id: whether it is lost */
};

/* Whoever makes one holds it from the turn in which it starts, and this runs in a turn. */
static bool has_no_maker(struct shelf *mirror, const char *id)
{
	SCOPED_LOCK(&mirror->lock);
	const struct version *version = shelf_find_id(mirror, id);

	return version && version->references == 1;
}

static const char *reason_to_fail(const struct settling *settling, const struct version *version)
{
	if (is_unfinished(version) && flag_member(settling->hosts, host_of(version)))
		return "the build's host was lost, or has left the fleet (build again)";
	if (version->state == VERSION_BUILDING && is_own(version) &&
	    has_no_maker(settling->mirror, version->id))
		return "the server was restarted during the build, or could not reach its store "
		       "(build again)";
	return NULL;
}

static int fail_the_lost(struct shelf *draft, void *context, struct version **made, struct err *err)
{
	SCOPED_LOCK(&draft->lock);
	int rc = 0;

	(void)made;
	EACH_VERSION (version, draft) {
		const char *reason = rc ? NULL : reason_to_fail(context, version);

		if (reason && version->is_snapshot)
			version_remove(version);
		else if (reason)
			rc = version_save(version, VERSION_FAILED,
					  json_pack("{s:{s:s}, s:o}", "reason", "message", reason,
						    "finishedNs",
						    json_count(clock_ns(CLOCK_REALTIME))),
					  err);
	}
	return rc;
}

static json_t *list_other_hosts(struct shelf *shelf)
{
	SCOPED_LOCK(&shelf->lock);
	json_t *hosts = json_object();

	EACH_VERSION (version, shelf)
		if (is_unfinished(version) && !is_own(version))
			json_object_set_new(hosts, host_of(version), json_false());
	return hosts;
}

/* Fails what nobody will finish, and clears away what removed versions pushed. */
static int settle(struct shelf *shelf, struct err *err)
{
	int rc = shelf_refresh(shelf, err);

	if (rc)
		return rc;

	json_auto_t *hosts = list_other_hosts(shelf);
	struct fleet_host host;

	for (void *at = json_object_iter(hosts); at; at = json_object_iter_next(hosts, at))
		if (hosts_find(json_object_iter_key(at), &host, err) == -ESRCH)
			json_object_iter_set_new(hosts, at, json_true());
	return shelf_change(shelf, fail_the_lost, &(struct settling){shelf, hosts}, NULL, err);
}

/* A build hears soon that it was deleted. A copy can wait, since no request goes by it alone. */
static bool is_due(struct shelf *shelf)
{
	SCOPED_LOCK(&shelf->lock);
	bool is_late = monotonic_ns() >= shelf->next_tidying_ns;

	EACH_VERSION (version, shelf)
		if ((version->state == VERSION_BUILDING && is_own(version)) ||
		    (is_late && (!version->is_absent || version->state == VERSION_BUILDING)))
			return true;
	return mirror_has_discards(shelf);
}

void shelves_tidy(struct server *server)
{
	struct err ignored; /* the lease's own thread reports a bucket that does not answer */

	copies_evict(server);
	for (struct shelf *shelf = shelf_first(); shelf && lease_is_held(); shelf = shelf->next)
		if (is_due(shelf) && !settle(shelf, &ignored))
			shelf->next_tidying_ns = monotonic_ns() + server->lease_seconds * NS_PER_S;
}

static int forward_to_id(struct exchange *exchange, const char *id, struct err *err)
{
	struct fleet_host host;
	int rc = hosts_find(id, &host, err);

	return rc ? rc : forward_to(exchange, &host, err);
}

static int refuse_for_host(struct exchange *exchange, const struct err *err)
{
	return refuse(exchange, 503, "the build's host is not available: %s", err->text);
}

static int route_upload(struct exchange *exchange)
{
	const char *id = exchange_query(exchange, "host");
	struct err err;

	if (!id || !strcmp(id, hosts_own_id()))
		return 0;
	if (upload_authorize(exchange))
		return -ECANCELED;
	return forward_to_id(exchange, id, &err) ? refuse_for_host(exchange, &err) : 0;
}

/* Of the build `id`, or with NULL of those that wait. False if that is none, or this one. */
static bool find_other_host(struct shelf *shelf, const char *template, const char *id,
			    char host[HOST_ID_BYTES])
{
	SCOPED_LOCK(&shelf->lock);
	struct label label;

	if (!label_parse(shelf->tenant, template, &label))
		return false;
	EACH_VERSION (version, shelf)
		if (version_is_of(version, label.name) &&
		    (id ? !strcmp(version->id, id) : version->state == VERSION_WAITING))
			return !is_own(version) &&
			       !text_copy(host, HOST_ID_BYTES, host_of(version));
	return false;
}

/* Any host can tell a status, though without the log, and can refuse for one that is lost. */
static int route_build(struct exchange *exchange, struct shelf *shelf, const char *id,
		       bool needs_host)
{
	char host[HOST_ID_BYTES];
	struct err err;
	int rc = shelf_refresh(shelf, &err);

	if (rc)
		return refuse_err(exchange, rc, &err);
	if (!find_other_host(shelf, exchange->parameter[0], id, host))
		return 0;
	if ((rc = forward_to_id(exchange, host, &err)) != -ESRCH)
		return rc && needs_host ? refuse_for_host(exchange, &err) : 0;
	return (rc = settle(shelf, &err)) ? refuse_err(exchange, rc, &err) : 0;
}

int shelves_route(struct exchange *exchange)
{
	const char *path = exchange->route->path;
	struct err err;

	if (forward_count(exchange))
		return 0;
	if (!strcmp(path, "/uploads/{}/{}"))
		return route_upload(exchange);
	if (exchange->route->begin != shelf_begin)
		return 0;

	struct shelf *shelf = shelf_of(exchange->server, exchange->tenant);

	if (!shelf)
		return -ENOMEM;
	if (!strcmp(path, "/templates/{}/files/{}"))
		return route_build(exchange, shelf, NULL, true);
	if (strstr(path, "/builds/{}"))
		return route_build(exchange, shelf, exchange->parameter[1],
				   !strstr(path, "/status"));

	/* Or the new build could join one that waits on a host that is lost. */
	int rc = strcmp(path, "/v3/templates") ? 0 : settle(shelf, &err);

	return rc ? refuse_err(exchange, rc, &err) : 0;
}
