#include "tools/serve/fleet/canvass.h"

#include <semaphore.h>

#include "tools/remote/parallel.h"
#include "tools/serve/ended.h"
#include "tools/serve/extensions.h"
#include "tools/serve/fleet/dial.h"
#include "tools/serve/fleet/forward.h"
#include "tools/serve/fleet/lease.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/proxy.h"
#include "tools/serve/router.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/signature.h"
#include "tools/serve/thread.h"
#include "vmm/base/deadline.h"
#include "vmm/base/text.h"

#define ANSWER_MS 10000
#define MAX_ANSWER_BYTES (128 * MIB)
#define THREADS 32
/* Anyone can start a search for a signer. */
#define MOST_SEARCHES 32
/* Longer than hosts_list may lag. */
#define NEWCOMER_SECONDS 10

struct canvass {
	struct exchange *exchange;
	struct buf head, hosts;
	share_fn *take;
	void *context;

	pthread_mutex_t lock; /* guards `take` and these */
	bool is_partial;
	struct err *err;
};

/* Or a host's first sandboxes would be missed for a moment. */
static int note_newcomer(void *context, const char *key, const struct s3_stamp *stamp)
{
	struct buf *hosts = context;
	const struct fleet_host *known = (const struct fleet_host *)hosts->data;
	const char *id = key + strlen(HOSTS_PREFIX);
	struct fleet_host host;
	struct err ignored;

	if (stamp->age_s > NEWCOMER_SECONDS || strlen(id) >= HOST_ID_BYTES)
		return 0;
	for (size_t i = 0; i < hosts->len / sizeof(host); i++)
		if (!strcmp(known[i].id, id))
			return 0;
	if (!hosts_find(id, &host, &ignored))
		buf_append(hosts, &host, sizeof(host));
	return 0;
}

static int ask(struct canvass *all, const struct fleet_host *host, struct err *err)
{
	struct link link;
	int rc = dial_host(host, &link, err);
	struct proxy *proxy = rc ? NULL : proxy_new(link, 1);

	if (!proxy)
		return rc ?: err_sys(err, ENOMEM, "cannot ask host %s", host->id);
	proxy->deadline = deadline_after_ms(ANSWER_MS);
	rc = proxy_send(all->exchange, proxy, buf_slice(&all->head))
		     ?: proxy_collect(all->exchange, proxy, MAX_ANSWER_BYTES);

	unsigned status = proxy->parser.status_code;

	if (rc) {
		rc = err_sys(err, rc, "host %s gave no answer", host->id);
	} else if (status / 100 == 2) {
		json_auto_t *value =
			json_loadb((const char *)proxy->body.data, proxy->body.len, 0, NULL);
		SCOPED_LOCK(&all->lock);

		all->take(all->context, host, value);
	} else if (status != 401 && status != 404) {
		rc = err_set(err, EIO, "host %s answered with status %u", host->id, status);
	}
	proxy_free(proxy);
	return rc;
}

static int ask_one(void *context, size_t index, struct err *err)
{
	struct canvass *all = context;
	const struct fleet_host *host = (const struct fleet_host *)all->hosts.data + index;
	struct fleet_host again;
	struct err ignored;

	/* One that has just left has nothing. */
	if (!strcmp(host->id, hosts_own_id()) || !ask(all, host, err) ||
	    hosts_find(host->id, &again, &ignored) == -ESRCH)
		return 0;

	SCOPED_LOCK(&all->lock);

	all->is_partial = true;
	*all->err = *err;
	return 0;
}

/* The key has been checked, and the method has matched a route. The target may be anything. */
static void put_head(struct exchange *exchange, struct buf *head)
{
	buf_printf(head, "%s " SHARE_PREFIX, exchange->method);
	for (const char *at = exchange->target; *at; at++)
		buf_printf(head, *at > ' ' && *at < 0x7f ? "%c" : "%%%02X", (uint8_t)*at);
	buf_printf(head, " HTTP/1.1\r\nHost: fleet\r\nContent-Length: 0\r\nConnection: close\r\n");
	if (exchange->tenant)
		buf_printf(head, "X-API-Key: %s\r\n", tenant_shown_key(exchange));
	buf_printf(head, "\r\n");
}

int canvass(struct exchange *exchange, share_fn *take, void *context, struct err *err)
{
	struct canvass all = {exchange, .take = take, .context = context,
			      .lock = PTHREAD_MUTEX_INITIALIZER, .err = err};
	int rc = hosts_list(&all.hosts, err)
			 ?: s3_list(fleet_bucket(), HOSTS_PREFIX, NULL, note_newcomer, &all.hosts,
				    err);

	put_head(exchange, &all.head);
	if (!rc && (all.head.failed || all.hosts.failed))
		rc = err_sys(err, ENOMEM, "cannot ask the other hosts");
	if (!rc)
		rc = parallel_each(all.hosts.len / sizeof(struct fleet_host), THREADS, ask_one,
				   &all, err);
	buf_free(&all.head);
	buf_free(&all.hosts);
	return rc || all.is_partial ? -EHOSTUNREACH : 0;
}

static int has_signer(struct exchange *exchange)
{
	return signature_look_up(exchange)
		       ? refuse(exchange, 404, "no sandbox here has signed that")
		       : reply_empty(exchange, 204);
}

static int has_trail(struct exchange *exchange)
{
	return ended_was_owned_by(exchange->parameter[0], exchange->tenant)
		       ? reply_empty(exchange, 204)
		       : refuse(exchange, 404, "no such sandbox has ended here");
}

static bool may_be_elsewhere(struct exchange *exchange)
{
	if (exchange->sandbox || forward_count(exchange))
		return false;
	if (exchange->route->handle == audit_handler)
		return !ended_was_owned_by(exchange->parameter[0], exchange->tenant);
	return exchange->route->credential == NEEDS_NOTHING && !exchange->sandbox_id[0] &&
	       !strcmp(exchange->route->path, "/files") && signature_look_up(exchange) == -ENOENT;
}

static void note_owner(void *owner, const struct fleet_host *host, json_t *value)
{
	(void)value;
	*(struct fleet_host *)owner = *host;
}

static sem_t searches;

static void open_searches(void)
{
	sem_init(&searches, 0, MOST_SEARCHES);
}

static int search(struct exchange *exchange, struct fleet_host *owner, struct err *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct timespec until = timespec_of(deadline_after_ms(ANSWER_MS));

	pthread_once(&once, open_searches);
	if (sem_clockwait(&searches, CLOCK_MONOTONIC, &until))
		return err_set(err, EBUSY, "this host is busy looking for other sandboxes");

	int rc = canvass(exchange, note_owner, owner, err);

	sem_post(&searches);
	return rc;
}

int canvass_for_owner(struct exchange *exchange)
{
	struct fleet_host owner = {0};
	struct err err;
	int rc = may_be_elsewhere(exchange) ? search(exchange, &owner, &err) : 0;

	if (owner.id[0]) {
		exchange->is_trusted = true;
		rc = forward_to(exchange, &owner, &err);
	}
	return rc ? refuse(exchange, 503, "%s", err.text) : 0;
}

const struct route share_routes[] = {
	{"GET", SHARE_PREFIX "/sandboxes", .handle = sandbox_list_share_handler},
	{"GET", SHARE_PREFIX "/v2/sandboxes", .handle = sandbox_list_share_handler},
	{"GET", SHARE_PREFIX "/sandboxes/metrics", .handle = own_metrics_handler},
	{"GET", SHARE_PREFIX "/vmm/v1/sandboxes/{}/audit", .handle = has_trail},
	{"GET", SHARE_PREFIX "/files", .handle = has_signer, .credential = NEEDS_NOTHING},
	{"POST", SHARE_PREFIX "/files", .handle = has_signer, .credential = NEEDS_NOTHING},
	{0},
};
