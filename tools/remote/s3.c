#include "tools/remote/s3.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/remote/s3_request.h"
#include "tools/remote/s3_xml.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define SEEN_FOR_NS (10 * NS_PER_S)
#define MAX_PAGE_BYTES (8 * MIB)
#define MAX_EMPTY_PAGES 10000 /* a versioned bucket has them where much was deleted */

static int read_settings(struct s3 *bucket, struct err *err)
{
	char attempts[32];

	if ((s3_variable("AWS_CA_BUNDLE", bucket->authorities, PATH_MAX, err)
		     ?: s3_variable("SSL_CERT_FILE", bucket->authorities, PATH_MAX, err)) < 0 ||
	    s3_variable("SSL_CERT_DIR", bucket->authority_folder, PATH_MAX, err) < 0 ||
	    s3_variable("AWS_MAX_ATTEMPTS", attempts, sizeof(attempts), err) < 0)
		return -EINVAL;
	if (attempts[0] && (parse_count(attempts, &bucket->max_attempts) || !bucket->max_attempts))
		return err_set(err, EINVAL, "AWS_MAX_ATTEMPTS is '%s' (use a number from 1 up)",
			       attempts);
	return 0;
}

int s3_open(struct s3 **opened, const char *url, uint64_t patience_ms, struct err *err)
{
	struct s3 *bucket = calloc(1, sizeof(*bucket));

	*opened = NULL;
	if (!bucket)
		return err_set(err, ENOMEM, "out of memory");
	bucket->patience_ms = patience_ms;
	pthread_mutex_init(&bucket->lock, NULL);

	int rc = s3_place_find(&bucket->place, url, err)
			 ?: read_settings(bucket, err) ?: s3_credentials_init(&bucket->credentials, err);

	if (!rc && curl_global_init(CURL_GLOBAL_DEFAULT))
		rc = err_set(err, ENOMEM, "cannot start libcurl");
	if (rc)
		free(bucket);
	else
		*opened = bucket;
	return rc;
}

void s3_close(struct s3 *bucket)
{
	while (bucket && bucket->idle_count)
		curl_easy_cleanup(bucket->idle[--bucket->idle_count]);
	free(bucket);
}

const char *s3_url(const struct s3 *bucket)
{
	return bucket->place.url;
}

static int ask(struct s3 *bucket, const struct s3_request *request, struct s3_reply *reply,
	       struct err *err)
{
	int rc = s3_send(bucket, request, reply, err);

	if (!rc && !s3_succeeded(reply))
		rc = s3_explain_refusal(bucket, reply, err);
	if (!rc || rc == -ENOENT)
		bucket->seen_at = monotonic_ns();
	return rc;
}

static int ask_about(struct s3 *bucket, const char *key, struct s3_request request,
		     struct s3_reply *reply, struct err *err)
{
	SCOPED_BUF url = {0};

	s3_object_url(&bucket->place, key, &url);
	request.url = &url;
	return ask(bucket, &request, reply, err);
}

static int failed_to(const char *verb, const struct s3 *bucket, const char *key, int rc,
		     struct err *err)
{
	return err_wrap(err, rc, "cannot %s %.200s/%.200s", verb, bucket->place.url, key);
}

int s3_head(struct s3 *bucket, const char *key, struct s3_stamp *stamp, struct err *err)
{
	struct s3_reply reply;
	int rc = ask_about(bucket, key, (struct s3_request){.method = "HEAD"}, &reply, err);
	uint64_t seen_at = bucket->seen_at;

	/* An answer to HEAD has no body to say what is missing or wrong, so a GET may have to. */
	if (rc && reply.status == 404 && seen_at && monotonic_ns() - seen_at < SEEN_FOR_NS)
		rc = err_set(err, ENOENT, "there is no such object");
	else if (rc && rc != -EHOSTUNREACH && reply.status / 100 == 4)
		rc = ask_about(bucket, key, (struct s3_request){.method = "GET"}, &reply, err);
	if (rc)
		return failed_to("read", bucket, key, rc, err);
	if (stamp)
		*stamp = reply.stamp;
	return 0;
}

int s3_get(struct s3 *bucket, const char *key, struct buf *out, size_t limit,
	   struct s3_stamp *stamp, struct err *err)
{
	struct s3_request request = {.method = "GET", .out = out, .limit = limit};
	struct s3_reply reply;
	int rc = ask_about(bucket, key, request, &reply, err);

	if (rc) {
		out->len = 0;
		return failed_to("read", bucket, key, rc, err);
	}
	reply.stamp.bytes = out->len;
	if (stamp)
		*stamp = reply.stamp;
	return 0;
}

/* After a write was sent twice and refused: whether it was its own first copy that came first. */
static int find_own_write(struct s3 *bucket, const char *key, struct slice body,
			  struct s3_reply *reply, struct err *err)
{
	SCOPED_BUF found = {0};
	struct s3_request request = {.method = "GET", .out = &found, .limit = body.len};
	int rc = ask_about(bucket, key, request, reply, err);

	if (rc && rc != -ENOENT && rc != -EFBIG)
		return rc;
	if (rc || found.len != body.len ||
	    (body.len && memcmp(found.data, body.data, body.len) != 0))
		return err_set(err, ESTALE, "another writer came first");
	return 0;
}

int s3_put(struct s3 *bucket, const char *key, struct slice body, const char *condition,
	   struct s3_stamp *stamp, struct err *err)
{
	struct s3_request request = {.method = "PUT", .body = body};
	struct s3_reply reply;
	char header[sizeof(stamp->etag) + 32];

	if (condition) {
		/* With an empty value libcurl would send no condition at all. */
		if (!condition[strspn(condition, " \t")] || strpbrk(condition, "\r\n"))
			return failed_to("write", bucket, key,
					 err_set(err, ENOTSUP, "the store gave it no valid ETag"),
					 err);
		snprintf(header, sizeof(header), "%s: %s",
			 strcmp(condition, S3_IF_ABSENT) ? "If-Match" : "If-None-Match", condition);
		request.header = header;
	}

	int rc = ask_about(bucket, key, request, &reply, err);

	if (rc == -ENOENT && condition)
		rc = err_set(err, ESTALE, "another writer has deleted it");
	if (rc == -ESTALE && reply.sends > 1)
		rc = find_own_write(bucket, key, body, &reply, err);
	if (rc)
		return failed_to("write", bucket, key, rc, err);
	reply.stamp.bytes = body.len;
	if (stamp)
		*stamp = reply.stamp;
	return 0;
}

int s3_delete_counting(struct s3 *bucket, const char *key, unsigned *sends, struct err *err)
{
	struct s3_reply reply;
	int rc = ask_about(bucket, key, (struct s3_request){.method = "DELETE"}, &reply, err);

	*sends = reply.sends;
	return rc && rc != -ENOENT ? failed_to("delete", bucket, key, rc, err) : 0;
}

int s3_delete(struct s3 *bucket, const char *key, struct err *err)
{
	return s3_delete_counting(bucket, key, &(unsigned){0}, err);
}

struct listing {
	struct s3 *bucket;
	const char *prefix, *after;
	struct buf xml;
	struct s3_page page;
	time_t date;
	unsigned empty_pages;
};

static int bad_listing(const struct listing *listing, struct err *err)
{
	err_format(err, 0, "the store at %s sent no valid listing (it must support ListObjectsV2)",
		   listing->bucket->place.origin.authority);
	return failed_to("list", listing->bucket, listing->prefix, -EBADMSG, err);
}

static int fetch_page(struct listing *listing, struct err *err)
{
	SCOPED_BUF url = {0};
	struct s3_request request = {
		.method = "GET", .url = &url, .out = &listing->xml, .limit = MAX_PAGE_BYTES};
	struct s3_reply reply;
	char token[sizeof(listing->page.token)];

	memcpy(token, listing->page.token, sizeof(token));
	s3_listing_url(&listing->bucket->place, listing->prefix, listing->after,
		       token[0] ? token : NULL, &url);

	int rc = ask(listing->bucket, &request, &reply, err);

	if (rc)
		return failed_to("list", listing->bucket, listing->prefix, rc, err);
	listing->date = reply.date;
	if (s3_page_open(&listing->page, buf_slice(&listing->xml)) ||
	    (token[0] && !strcmp(token, listing->page.token)) ||
	    listing->empty_pages++ > MAX_EMPTY_PAGES)
		return bad_listing(listing, err);
	return 0;
}

static int visit_page(struct listing *listing, s3_visit_fn *visit, void *context, struct err *err)
{
	struct s3_entry entry;
	char key[S3_KEY_BYTES + 1];
	int rc;

	while ((rc = s3_page_next(&listing->page, &entry)) > 0) {
		struct s3_stamp stamp = {.bytes = entry.bytes,
					 .age_s = s3_age(listing->date, entry.modified)};

		if (!s3_key_of(&listing->bucket->place, entry.key, key) ||
		    strncmp(key, listing->prefix, strlen(listing->prefix)) != 0)
			break;
		listing->empty_pages = 0;
		/* Consoles and some stores keep folders as empty objects. */
		if (!key[0] || entry.key[strlen(entry.key) - 1] == '/')
			continue;
		text_copy(stamp.etag, sizeof(stamp.etag), entry.etag);
		if ((rc = visit(context, key, &stamp)))
			return rc;
	}
	return rc ? bad_listing(listing, err) : 0;
}

int s3_list(struct s3 *bucket, const char *prefix, const char *after, s3_visit_fn *visit,
	    void *context, struct err *err)
{
	struct listing listing = {.bucket = bucket, .prefix = prefix, .after = after};
	int rc;

	do
		rc = fetch_page(&listing, err) ?: visit_page(&listing, visit, context, err);
	while (!rc && listing.page.token[0]);
	buf_free(&listing.xml);
	return rc;
}

static int expect_refusal(int rc, const char *header, const struct s3 *bucket, struct err *err)
{
	if (rc && rc != -ENOTSUP)
		return rc == -ESTALE ? 0 : rc;
	return err_set(err, ENOTSUP,
		       "the store at %s does not honour %s (use one that has conditional writes)",
		       bucket->place.origin.authority, header);
}

static int try_conditions(struct s3 *bucket, const char *key, struct err *err)
{
	struct s3_stamp first;
	int rc = s3_put(bucket, key, slice_of_str("1"), S3_IF_ABSENT, &first, err);

	if (!rc)
		rc = expect_refusal(s3_put(bucket, key, slice_of_str("2"), S3_IF_ABSENT, NULL, err),
				    "If-None-Match", bucket, err);
	if (!rc)
		rc = s3_put(bucket, key, slice_of_str("3"), first.etag, NULL, err);
	if (!rc)
		rc = expect_refusal(s3_put(bucket, key, slice_of_str("4"), first.etag, NULL, err),
				    "If-Match", bucket, err);
	return rc == -ESTALE ? expect_refusal(0, "a condition that holds", bucket, err) : rc;
}

int s3_check_conditions(struct s3 *bucket, struct err *err)
{
	struct err unimportant;
	uint64_t serial;
	char key[32];

	random_bytes(&serial, sizeof(serial));
	snprintf(key, sizeof(key), "scratch-%016" PRIx64, serial);

	int rc = try_conditions(bucket, key, err);

	if (!rc)
		return s3_delete(bucket, key, err);
	if (rc == -ENOTSUP)
		ignore_failure(s3_delete(bucket, key, &unimportant)); /* the verdict matters more */
	return rc;
}
