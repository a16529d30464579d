#include "tools/remote/notice.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

/* The body is this, and then each mark as a little-endian number. */
#define MAGIC "vmmnote1"
#define MAGIC_BYTES (sizeof(MAGIC) - 1)
#define MAX_BODY_BYTES (256 * MIB)
#define ID_DIGITS 32
#define LIFE_VARIABLE "VMM_NOTICE_SECONDS"
#define SHORTEST_LIFE_S 4 /* the store tells ages only to a second */
#define LONGEST_LIFE_S 86400

/* Whichever clock has run further: some hosts show a sleep on only one. */
static uint64_t elapsed_ns(const struct notice *notice)
{
	uint64_t realtime_ns = max_u64(clock_ns(CLOCK_REALTIME), notice->realtime_ns);

	return max_u64(clock_ns(CLOCK_BOOTTIME) - notice->boot_ns,
		       realtime_ns - notice->realtime_ns);
}

static int check_time(struct notice *notice, struct err *err)
{
	notice->has_lapsed |= elapsed_ns(notice) >= notice->life_s * NS_PER_S / 2;
	if (notice->has_lapsed)
		return err_set(
			err, ETIME,
			"%s/%s ran out, as this process or the store stood still (try again)",
			s3_url(notice->bucket), notice->key);
	return 0;
}

static int ask_store(struct notice *notice, bool writes_again, struct err *err)
{
	uint64_t boot_ns = clock_ns(CLOCK_BOOTTIME), realtime_ns = clock_ns(CLOCK_REALTIME);
	struct s3_stamp stamp;
	int rc = s3_head(notice->bucket, notice->key, &stamp, err);

	notice->has_lapsed |= rc == -ENOENT || (!rc && stamp.age_s > notice->life_s / 2);
	if (notice->has_lapsed)
		return check_time(notice, err);
	if (rc || !writes_again)
		return rc ?: check_time(notice, err);
	rc = s3_put(notice->bucket, notice->key, buf_slice(&notice->body), NULL, NULL, err);
	if (rc || (rc = check_time(notice, err)))
		return rc;
	notice->boot_ns = boot_ns;
	notice->realtime_ns = realtime_ns;
	return 0;
}

int notice_post(struct notice *notice, struct s3 *bucket, const char *folder, uint64_t life_s,
		const struct marks *chunks, struct err *err)
{
	const char *chosen = getenv(LIFE_VARIABLE);
	uint64_t id[2];

	*notice = (struct notice){
		.bucket = bucket, .life_s = life_s, .lock = PTHREAD_MUTEX_INITIALIZER};
	if (chosen && *chosen &&
	    (parse_count(chosen, &notice->life_s) || notice->life_s < SHORTEST_LIFE_S ||
	     notice->life_s > LONGEST_LIFE_S))
		return err_set(err, EINVAL, LIFE_VARIABLE " is '%.40s' (use %d to %d)", chosen,
			       SHORTEST_LIFE_S, LONGEST_LIFE_S);
	random_bytes(id, sizeof(id));
	snprintf(notice->key, sizeof(notice->key), "%s%016" PRIx64 "%016" PRIx64 ".%" PRIu64,
		 folder, id[0], id[1], notice->life_s);
	buf_append(&notice->body, MAGIC, MAGIC_BYTES);
	for (size_t i = 0; i < chunks->count; i++)
		buf_append(&notice->body, &(uint64_t){htole64(chunks->mark[i])}, sizeof(uint64_t));
	if (notice->body.failed || chunks->failed)
		return err_set(err, ENOMEM, "out of memory");
	if (notice->body.len > MAX_BODY_BYTES)
		return err_set(err, EFBIG, "%zu chunks are too many for one push", chunks->count);
	notice->boot_ns = clock_ns(CLOCK_BOOTTIME);
	notice->realtime_ns = clock_ns(CLOCK_REALTIME);
	return s3_put(bucket, notice->key, buf_slice(&notice->body), NULL, NULL, err);
}

static int keep(struct notice *notice, bool asks_store, struct err *err)
{
	pthread_mutex_lock(&notice->lock);

	int rc = check_time(notice, err);
	bool is_due = elapsed_ns(notice) >= notice->life_s * NS_PER_S / 8;

	if (!rc && (is_due || asks_store))
		rc = ask_store(notice, is_due, err);
	pthread_mutex_unlock(&notice->lock);
	return rc;
}

int notice_renew(struct notice *notice, struct err *err)
{
	return keep(notice, false, err);
}

int notice_confirm(struct notice *notice, struct err *err)
{
	return keep(notice, true, err);
}

void notice_fini(struct notice *notice)
{
	buf_free(&notice->body);
}

enum notice_state notice_state(const char *key, const struct s3_stamp *stamp)
{
	const char *name = strchr(key, '/') + 1;
	uint64_t life_s;

	if (strspn(name, "0123456789abcdef") != ID_DIGITS || name[ID_DIGITS] != '.' ||
	    parse_count(name + ID_DIGITS + 1, &life_s))
		return NOTICE_FOREIGN;
	return stamp->age_s > min_u64(life_s, LONGEST_LIFE_S) ? NOTICE_RUN_OUT : NOTICE_LIVE;
}

int notice_read(struct s3 *bucket, const char *key, struct marks *chunks, struct err *err)
{
	SCOPED_BUF body = {0};
	int rc = s3_get(bucket, key, &body, MAX_BODY_BYTES, NULL, err);

	if (rc)
		return rc == -ENOENT ? 0 : rc;
	if (body.len < MAGIC_BYTES || body.len % sizeof(uint64_t) ||
	    memcmp(body.data, MAGIC, MAGIC_BYTES) != 0)
		return err_set(
			err, EBADMSG,
			"%s/%.200s is damaged, or from a newer vmm (upgrade, or wait until it "
			"runs out)",
			s3_url(bucket), key);
	for (size_t at = MAGIC_BYTES; at < body.len; at += sizeof(uint64_t))
		marks_add(chunks, load_le64(body.data + at));
	return chunks->failed ? err_set(err, ENOMEM, "out of memory") : 0;
}
