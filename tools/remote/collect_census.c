#include "tools/remote/collect_census.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/remote/parallel.h"
#include "tools/remote/remote_manifest.h"
#include "tools/remote/s3_place.h"
#include "tools/remote/url.h"
#include "vmm/base/text.h"

#define READERS 8
#define QUEUE_LENGTH 256

struct update {
	struct census *census;
	struct notice *marker;
	struct err *err;
	size_t queued;
	char queue[QUEUE_LENGTH][S3_KEY_BYTES + 1];
};

struct version {
	uint64_t half[2];
};

static struct version version_of(const char *key, const struct s3_stamp *stamp)
{
	char text[S3_KEY_BYTES + sizeof(stamp->etag) + 2];
	uint8_t hash[SHA256_DIGEST_LENGTH];

	snprintf(text, sizeof(text), "%s\n%s", stamp->etag, key);
	SHA256((const uint8_t *)text, strlen(text), hash);
	return (struct version){{load_le64(hash), load_le64(hash + sizeof(uint64_t))}};
}

static bool was_read(const struct census *census, const char *key, const struct s3_stamp *stamp)
{
	struct version version = version_of(key, stamp);

	return stamp->etag[0] && marks_have(&census->read[0], version.half[0]) &&
	       marks_have(&census->read[1], version.half[1]);
}

static void note_read(struct census *census, const char *key, const struct s3_stamp *stamp)
{
	struct version version = version_of(key, stamp);

	marks_add(&census->read[0], version.half[0]);
	marks_add(&census->read[1], version.half[1]);
}

static int keep_marker(const struct update *update, struct err *err)
{
	return update->marker ? notice_renew(update->marker, err) : 0;
}

/* An intent never changes what it names, so the listing's ETag will do. */
static int visit_intent(void *context, const char *key, const struct s3_stamp *stamp)
{
	struct update *update = context;
	struct census *census = update->census;

	if (notice_state(key, stamp) != NOTICE_LIVE || was_read(census, key, stamp))
		return 0;
	note_read(census, key, stamp);
	return keep_marker(update, update->err)
		       ?: notice_read(census->bucket, key, &census->used, update->err);
}

static int read_manifest(void *context, size_t index, struct err *err)
{
	struct update *update = context;
	struct census *census = update->census;
	const char *key = update->queue[index];
	SCOPED_REMOTE_MANIFEST remote = {0};
	SCOPED_BUF bytes = {0};
	struct s3_stamp stamp; /* not the listing's: it may have been replaced since */
	int rc = keep_marker(update, err)
			 ?: s3_get(census->bucket, key, &bytes, REMOTE_MANIFEST_MAX_BYTES, &stamp,
				   err);

	if (rc)
		return rc == -ENOENT ? 0 : rc;
	if ((rc = remote_manifest_decode(&remote, buf_slice(&bytes), err)))
		return err_wrap(
			err, rc,
			"cannot tell which chunks %.200s/%.200s uses, so the collection stops "
			"(`vmm rm` removes it)",
			s3_url(census->bucket), key);
	pthread_mutex_lock(&census->lock);
	for (size_t i = 0; i < remote.chunks.count; i++)
		marks_add(&census->used, mark_of(remote.chunks.chunk[i].hash));
	note_read(census, key, &stamp);
	pthread_mutex_unlock(&census->lock);
	return 0;
}

static int read_queue(struct update *update)
{
	size_t count = update->queued;

	update->queued = 0;
	return parallel_each(count, READERS, read_manifest, update, update->err);
}

static int visit_manifest(void *context, const char *key, const struct s3_stamp *stamp)
{
	struct update *update = context;

	if (remote_key_is_nested(key))
		return keep_marker(update, update->err);
	update->census->manifests++;
	if (!was_read(update->census, key, stamp))
		text_copy(update->queue[update->queued++], sizeof(update->queue[0]), key);
	return update->queued == QUEUE_LENGTH ? read_queue(update)
					      : keep_marker(update, update->err);
}

static int read_all(struct update *update)
{
	struct s3 *bucket = update->census->bucket;
	int rc = s3_list(bucket, PUSH_NOTICES, NULL, visit_intent, update, update->err);

	for (enum remote_kind kind = 0; !rc && kind < REMOTE_KIND_COUNT; kind++)
		rc = s3_list(bucket, remote_key(kind, "").text, NULL, visit_manifest, update,
			     update->err);
	return rc ?: read_queue(update);
}

int census_update(struct census *census, struct notice *marker, struct err *err)
{
	struct marks *sets[] = {&census->used, &census->read[0], &census->read[1]};
	struct update *update = calloc(1, sizeof(*update));

	if (!update)
		return err_set(err, ENOMEM, "out of memory");
	update->census = census;
	update->marker = marker;
	update->err = err;
	census->manifests = 0;

	int rc = read_all(update);

	free(update);
	for (size_t i = 0; !rc && i < ARRAY_LEN(sets); i++) {
		marks_sort(sets[i]);
		if (sets[i]->failed)
			rc = err_set(err, ENOMEM, "out of memory");
	}
	return rc;
}

void census_free(struct census *census)
{
	marks_free(&census->used);
	marks_free(&census->read[0]);
	marks_free(&census->read[1]);
}
