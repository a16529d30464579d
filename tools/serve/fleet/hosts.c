#include "tools/serve/fleet/hosts.h"

#include "tools/remote/parallel.h"
#include "tools/serve/fleet/lease.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/fleet/turn.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

#define LIST_LASTS_NS (2 * NS_PER_S)
#define FORGET_AFTER_SECONDS (24 * 3600)

static bool copy_member(char *to, size_t capacity, const json_t *record, const char *name)
{
	return text_member(record, name) && !text_copy(to, capacity, text_member(record, name));
}

int hosts_find(const char *id, struct fleet_host *host, struct err *err)
{
	/* First: the bucket may come back between the two. */
	bool may_judge = lease_may_judge();
	json_auto_t *record = NULL;
	struct s3_stamp stamp;
	int rc = sealed_get(store_path("hosts", id).text, &record, &stamp, err);

	if (rc == -ENOENT)
		return err_set(err, ESRCH, "host %s has left the fleet", id);
	if (rc)
		return rc;
	if (stamp.age_s > lease_last_second(record))
		return err_set(err, may_judge ? ESRCH : EAGAIN, "host %s has not renewed its lease",
			       id);
	*host = (struct fleet_host){.has_room = flag_member(record, "hasRoom")};
	if (text_copy(host->id, sizeof(host->id), id) ||
	    !copy_member(host->url, sizeof(host->url), record, "url") ||
	    !copy_member(host->certificate, sizeof(host->certificate), record, "certificate"))
		return err_set(err, EBADMSG, "the record of host %s is damaged", id);
	return 0;
}

static int note_host(void *hosts, const char *key, const struct s3_stamp *stamp)
{
	struct fleet_host host = {0};
	struct err ignored;

	/* After a failure the next list tries again. */
	if (stamp->age_s > FORGET_AFTER_SECONDS)
		ignore_failure(s3_delete(fleet_bucket(), key, &ignored));
	else if (!text_copy(host.id, sizeof(host.id), key + strlen(HOSTS_PREFIX)))
		buf_append(hosts, &host, sizeof(host));
	return ((struct buf *)hosts)->failed ? -ENOMEM : 0;
}

/* Leaves the URL of one that is not alive empty. */
static int read_host(void *hosts, size_t index, struct err *err)
{
	struct fleet_host *listed = (struct fleet_host *)hosts + index, found;
	int rc = hosts_find(listed->id, &found, err);

	if (!rc)
		*listed = found;
	return rc == -ESRCH || rc == -EAGAIN || rc == -EBADMSG ? 0 : rc;
}

static int read_all(struct buf *alive, struct err *err)
{
	SCOPED_BUF all = {0};
	int rc = s3_list(fleet_bucket(), HOSTS_PREFIX, NULL, note_host, &all, err);
	const struct fleet_host *host = (const struct fleet_host *)all.data;
	size_t count = all.len / sizeof(*host);

	if (rc || (rc = parallel_each(count, BUCKET_THREADS, read_host, all.data, err)))
		return rc;
	buf_free(alive);
	for (size_t i = 0; i < count; i++)
		if (host[i].url[0])
			buf_append(alive, &host[i], sizeof(*host));
	return 0;
}

/* Hold the turn. */
static int copy_list(struct buf *hosts, struct err *err)
{
	static struct buf alive;
	static uint64_t good_until_ns;

	if (monotonic_ns() >= good_until_ns) {
		int rc = read_all(&alive, err);

		if (rc)
			return rc;
		good_until_ns = monotonic_ns() + LIST_LASTS_NS;
	}
	buf_append(hosts, alive.data, alive.len);
	return alive.failed || hosts->failed ? err_sys(err, ENOMEM, "cannot list the hosts") : 0;
}

int hosts_list(struct buf *hosts, struct err *err)
{
	static struct turn turn = {.lock = PTHREAD_MUTEX_INITIALIZER};

	return turn_take(&turn, err) ?: turn_end(&turn, copy_list(hosts, err), err);
}
