#include "tools/serve/fleet/lease.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "snapshot/host_lease.h"
#include "tools/serve/fleet/fleet.h"
#include "tools/serve/fleet/sealed.h"
#include "tools/serve/records.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

#define IDENTITY_RECORD "host"
#define RENEWALS_A_LEASE 6
#define RETRY_US 500000
/* For keepers to stop their guests, and for the bucket's clock, which counts whole seconds. */
#define MARGIN_SECONDS 5

static struct {
	struct server *server;
	struct fleet_host self;
	struct store_path key;
	char run[17]; /* tells this process's writes from those of another with its identity */

	pthread_mutex_t renewing; /* guards these two */
	struct s3_stamp stamp;
	bool is_given_up;

	pthread_mutex_t lock;        /* guards the rest */
	uint64_t since_ns, until_ns; /* on a clock that counts a suspend */
	uint64_t term;
	bool is_granted;
} lease = {.renewing = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

static uint64_t now_ns(void)
{
	return clock_ns(CLOCK_BOOTTIME);
}

static uint64_t length_ns(void)
{
	return lease.server->lease_seconds * NS_PER_S;
}

const char *hosts_own_id(void)
{
	return lease.self.id;
}

uint64_t lease_last_second(const json_t *record)
{
	return count_member(record, "seconds", 0) + MARGIN_SECONDS;
}

uint64_t lease_term(void)
{
	SCOPED_LOCK(&lease.lock);

	return lease.term;
}

bool lease_awaits_grant(void)
{
	SCOPED_LOCK(&lease.lock);

	return !lease.is_granted && now_ns() < lease.until_ns;
}

bool lease_is_held(void)
{
	SCOPED_LOCK(&lease.lock);

	return lease.is_granted && now_ns() < lease.until_ns;
}

bool lease_may_judge(void)
{
	SCOPED_LOCK(&lease.lock);

	return now_ns() < lease.until_ns && now_ns() - lease.since_ns > length_ns() / 2;
}

int lease_grant(uint64_t term, struct err *err)
{
	SCOPED_LOCK(&lease.lock);

	if (term != lease.term)
		return err_set(err, EAGAIN, "this host's lease has run out again");

	int rc = host_lease_write(&lease.server->client.store, lease.until_ns, err);

	lease.is_granted = !rc;
	return rc;
}

/* The bucket counts from when the write landed, which is later than `sent_ns`. */
static int note_renewal(uint64_t sent_ns, struct err *err)
{
	SCOPED_LOCK(&lease.lock);

	if (now_ns() >= lease.until_ns) {
		lease.term++;
		lease.since_ns = now_ns();
		lease.is_granted = false;
	}
	lease.until_ns = sent_ns + length_ns();
	return lease.is_granted ? host_lease_write(&lease.server->client.store, lease.until_ns, err)
				: 0;
}

static int twin_found(struct err *err)
{
	return err_set(
		err, EEXIST,
		"another server has this host's identity, so its store is a copy of this one "
		"(start one of them on an empty store)");
}

/* After a write whose answer was lost, or once the fleet has cleared this host's record away. */
static int refresh_stamp(struct err *err)
{
	json_auto_t *record = NULL;
	struct s3_stamp stamp;
	int rc = sealed_get(lease.key.text, &record, &stamp, err);

	if (rc == -ENOENT)
		return text_copy(lease.stamp.etag, sizeof(lease.stamp.etag), S3_IF_ABSENT);
	if (!rc && !is_text_member(record, "run", lease.run))
		return twin_found(err);
	if (!rc)
		lease.stamp = stamp;
	return rc;
}

static int renew(struct err *err)
{
	SCOPED_LOCK(&lease.renewing);

	if (lease.is_given_up)
		return 0;

	json_auto_t *record = json_pack("{s:s, s:s, s:s, s:b, s:o}", "run", lease.run, "url",
					lease.self.url, "certificate", lease.self.certificate,
					"hasRoom", fleet_has_room(lease.server), "seconds",
					json_count(lease.server->lease_seconds));
	uint64_t sent_ns = now_ns();
	struct s3_stamp stamp;
	int rc = sealed_put(lease.key.text, record, lease.stamp.etag, &stamp, err);

	if (rc == -ESTALE && !(rc = refresh_stamp(err)))
		rc = sealed_put(lease.key.text, record, lease.stamp.etag, &stamp, err);
	if (rc)
		return rc;
	lease.stamp = stamp;
	return note_renewal(sent_ns, err);
}

void lease_announce(void)
{
	struct err ignored;

	ignore_failure(renew(&ignored)); /* the thread tries again, and reports */
}

static void *keep_renewing(void *unused)
{
	for (bool has_failed = false;;) {
		struct err err;

		usleep(has_failed ? RETRY_US : (useconds_t)(length_ns() / RENEWALS_A_LEASE / 1000));

		int rc = renew(&err);

		if (rc && !has_failed) {
			err_format_prefix(&err, "cannot renew this host's lease, and its sandboxes "
						"pause when that runs out");
			err_report(&err);
		}
		has_failed = rc;
	}
	return unused;
}

int lease_give_up(struct err *err)
{
	SCOPED_LOCK(&lease.renewing);

	lease.is_given_up = true;
	pthread_mutex_lock(&lease.lock);
	lease.until_ns = 0;

	int rc = host_lease_write(&lease.server->client.store, 0, err);

	pthread_mutex_unlock(&lease.lock);
	return rc ? rc : s3_delete(fleet_bucket(), lease.key.text, err);
}

/* A record that is in force, though not on this machine, may be a twin's: see if it is renewed. */
static int outwait_record(struct err *err)
{
	for (bool is_first = true;; is_first = false) {
		json_auto_t *record = NULL;
		struct s3_stamp stamp;
		int rc = sealed_get(lease.key.text, &record, &stamp, err);

		if (rc == -ENOENT)
			return text_copy(lease.stamp.etag, sizeof(lease.stamp.etag), S3_IF_ABSENT);
		if (rc)
			return rc;
		if (!is_first && strcmp(stamp.etag, lease.stamp.etag) != 0)
			return twin_found(err);
		lease.stamp = stamp;

		uint64_t lasts_s = lease_last_second(record);

		if (lease.is_granted || stamp.age_s > lasts_s)
			return 0;
		if (is_first)
			fprintf(stderr,
				"vmm: waiting %" PRIu64
				" s for this host's last lease to run out\n",
				lasts_s - stamp.age_s + 1);
		sleep(1);
	}
}

int lease_start(const struct fleet_host *self, struct err *err)
{
	memcpy(lease.self.url, self->url, sizeof(self->url));
	memcpy(lease.self.certificate, self->certificate, sizeof(self->certificate));
	lease.since_ns = now_ns();

	int rc = outwait_record(err);

	if (rc || (rc = renew(err)))
		return rc;
	return (rc = thread_start(keep_renewing, NULL)) ? err_sys(err, rc, "cannot start a thread")
							: 0;
}

int lease_open(struct server *server, struct err *err)
{
	json_auto_t *known = record_read(server, ".", IDENTITY_RECORD);
	const char *id = text_member(known, "id");

	lease.server = server;
	random_hex(lease.run, sizeof(lease.run) - 1);
	if (!id || text_copy(lease.self.id, sizeof(lease.self.id), id))
		random_hex(lease.self.id, sizeof(lease.self.id) - 1);
	lease.key = store_path("hosts", lease.self.id);
	/* After a quick restart the guests have never stopped. */
	if (is_text_member(known, "fleet", fleet_id()))
		lease.until_ns = host_lease_read(&server->client.store);
	lease.is_granted = now_ns() < lease.until_ns;
	/* The keepers must hear of a shorter period before the other hosts do. */
	lease.until_ns = min_u64(lease.until_ns, now_ns() + length_ns());

	json_auto_t *record = json_pack("{s:s, s:s}", "id", lease.self.id, "fleet", fleet_id());
	int rc = host_lease_write(&server->client.store, lease.until_ns, err);

	return rc ? rc : record_save(server, ".", IDENTITY_RECORD, record, true, err);
}
