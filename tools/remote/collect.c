#include "tools/remote/collect.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/remote/collect_census.h"
#include "tools/remote/parallel.h"
#include "tools/remote/remote_manifest.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"

/* A delete starts in the first half of this, and must have reached the store by its end. */
#define MARKER_LIFE_S 120
#define DELETERS 16
/* Each batch lists the manifests again, so many of them call for larger batches. */
#define SMALLEST_BATCH 1024
#define LARGEST_BATCH 65536

struct candidate {
	uint8_t hash[CHUNK_HASH_BYTES];
	uint64_t bytes;
};

struct sweep {
	struct s3 *bucket;
	bool is_dry_run;
	struct bucket_collection *result;
	struct err *err;
	struct progress progress;
	struct census census;

	struct candidate *batch;
	size_t count, batch_size;
	struct notice marker;
	_Atomic bool may_still_delete; /* a request that got no answer may yet arrive */
};

/* Anything else beneath chunks/ is not ours. */
static bool hash_of_key(const char *key, uint8_t hash[CHUNK_HASH_BYTES])
{
	if (strlen(key) != sizeof(struct chunk_key) - 1)
		return false;

	const char *digits = key + strlen(key) - 2UL * CHUNK_HASH_BYTES;

	for (size_t i = 0; i < CHUNK_HASH_BYTES; i++)
		hash[i] = (uint8_t)strtoul((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
	return !strcmp(key, chunk_key(hash).text);
}

/* Counts it, and says whether it is to go. */
static bool judge(struct sweep *sweep, const struct candidate *chunk, bool is_final)
{
	bool is_used = marks_have(&sweep->census.used, mark_of(chunk->hash));

	if (is_used) {
		sweep->result->kept++;
		sweep->result->kept_bytes += chunk->bytes;
	} else if (is_final) {
		sweep->result->removed++;
		sweep->result->freed_bytes += chunk->bytes;
	}
	return !is_used;
}

static int delete_chunk(void *context, size_t index, struct err *err)
{
	struct sweep *sweep = context;
	unsigned sends = 0;
	int rc = notice_renew(&sweep->marker, err)
			 ?: s3_delete_counting(sweep->bucket,
					       chunk_key(sweep->batch[index].hash).text, &sends,
					       err);

	if (sends > 1 || rc == -EHOSTUNREACH)
		sweep->may_still_delete = true;
	return rc;
}

static int delete_under_marker(struct sweep *sweep)
{
	size_t doomed = 0;
	int rc = census_update(&sweep->census, &sweep->marker, sweep->err)
			 ?: notice_confirm(&sweep->marker, sweep->err);

	if (rc)
		return rc;
	for (size_t i = 0; i < sweep->count; i++)
		if (judge(sweep, &sweep->batch[i], true))
			sweep->batch[doomed++] = sweep->batch[i];
	return parallel_each(doomed, DELETERS, delete_chunk, sweep, sweep->err);
}

static int delete_batch(struct sweep *sweep)
{
	SCOPED_MARKS chunks = {0};
	struct err later;

	if (!sweep->count)
		return 0;
	for (size_t i = 0; i < sweep->count; i++)
		marks_add(&chunks, mark_of(sweep->batch[i].hash));
	sweep->may_still_delete = false;

	int rc = notice_post(&sweep->marker, sweep->bucket, COLLECTION_NOTICES, MARKER_LIFE_S,
			     &chunks, sweep->err);

	if (!rc) {
		rc = delete_under_marker(sweep);
		if (!sweep->may_still_delete && rc != -EHOSTUNREACH) {
			int removal = s3_delete(sweep->bucket, sweep->marker.key,
						rc ? &later : sweep->err);

			rc = rc ?: removal;
		}
	}
	notice_fini(&sweep->marker);
	sweep->count = 0;
	return rc;
}

static int visit_chunk(void *context, const char *key, const struct s3_stamp *stamp)
{
	struct sweep *sweep = context;
	struct candidate chunk = {.bytes = stamp->bytes};

	if (progress_is_due(&sweep->progress))
		progress_show(&sweep->progress,
			      "%" PRIu64 " chunks in use, %" PRIu64 " unused (%s)",
			      sweep->result->kept, sweep->result->removed,
			      format_size(sweep->result->freed_bytes).text);
	if (!hash_of_key(key, chunk.hash) || !judge(sweep, &chunk, sweep->is_dry_run) ||
	    sweep->is_dry_run)
		return 0;
	sweep->batch[sweep->count++] = chunk;
	return sweep->count == sweep->batch_size ? delete_batch(sweep) : 0;
}

static int visit_notice(void *context, const char *key, const struct s3_stamp *stamp)
{
	struct sweep *sweep = context;

	return notice_state(key, stamp) == NOTICE_RUN_OUT
		       ? s3_delete(sweep->bucket, key, sweep->err)
		       : 0;
}

static int sweep_all(struct sweep *sweep, struct err *err)
{
	int rc = census_update(&sweep->census, NULL, err);

	if (rc)
		return rc;
	sweep->batch_size =
		min_u64(max_u64(sweep->census.manifests, SMALLEST_BATCH), LARGEST_BATCH);
	if (!(sweep->batch = calloc(sweep->batch_size, sizeof(*sweep->batch))))
		return err_set(err, ENOMEM, "out of memory");
	rc = s3_list(sweep->bucket, "chunks/", NULL, visit_chunk, sweep, err)
		     ?: delete_batch(sweep);
	if (rc || sweep->is_dry_run)
		return rc;
	return s3_list(sweep->bucket, PUSH_NOTICES, NULL, visit_notice, sweep, err)
		       ?: s3_list(sweep->bucket, COLLECTION_NOTICES, NULL, visit_notice, sweep,
				  err);
}

int bucket_collect(struct s3 *bucket, bool is_dry_run, struct bucket_collection *result,
		   struct err *err)
{
	struct sweep sweep = {
		.bucket = bucket,
		.is_dry_run = is_dry_run,
		.result = result,
		.err = err,
		.progress = progress_begin(),
		.census = {.bucket = bucket, .lock = PTHREAD_MUTEX_INITIALIZER},
	};

	*result = (struct bucket_collection){0};

	int rc = sweep_all(&sweep, err);

	progress_end(&sweep.progress);
	census_free(&sweep.census);
	free(sweep.batch);
	return rc;
}
