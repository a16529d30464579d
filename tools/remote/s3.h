/*
 * Objects in an S3 bucket, beneath one prefix. Any thread may call, and connections are reused.
 *
 * A failure that may pass is tried again for as long as the patience lasts, and is then
 * -EHOSTUNREACH. A refusal of the credentials is -EACCES, and a missing bucket -ENXIO. No message
 * holds a secret.
 */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

struct s3;

/*
 * `url` is s3://BUCKET[/PREFIX], and the rest comes from AWS's variables. It sends nothing. Call it
 * first while there is one thread. `patience_ms` bounds how long a call may make no progress.
 */
MUST_CHECK int s3_open(struct s3 **bucket, const char *url, uint64_t patience_ms, struct err *err);
void s3_close(struct s3 *bucket);
/* With no final slash. */
const char *s3_url(const struct s3 *bucket);

struct s3_stamp {
	char etag[128];
	uint64_t bytes;
	uint64_t age_s; /* by the store's own clock, to within a second; 0 if it does not say */
};

/* Keys are relative to the prefix, and any `stamp` may be NULL. -ENOENT if there is no such key. */
MUST_CHECK int s3_head(struct s3 *bucket, const char *key, struct s3_stamp *stamp, struct err *err);
/* Replaces what `out` holds. -EFBIG past `limit` bytes. */
MUST_CHECK int s3_get(struct s3 *bucket, const char *key, struct buf *out, size_t limit,
		      struct s3_stamp *stamp, struct err *err);

#define S3_IF_ABSENT "*"

/*
 * `condition` is NULL, S3_IF_ABSENT, or the ETag that the object must still have; it may lie in
 * `stamp`. -ESTALE if that does not hold. A conditional body must differ from any other writer's:
 * that is how a retry tells that its first try has landed.
 */
MUST_CHECK int s3_put(struct s3 *bucket, const char *key, struct slice body, const char *condition,
		      struct s3_stamp *stamp, struct err *err);
/* 0 if there was none, too. */
MUST_CHECK int s3_delete(struct s3 *bucket, const char *key, struct err *err);
/* If it was sent more than once, a copy may still be on its way. */
MUST_CHECK int s3_delete_counting(struct s3 *bucket, const char *key, unsigned *sends,
				  struct err *err);

/* Stops the listing with a result other than 0, which s3_list returns. It may call the others. */
typedef int s3_visit_fn(void *context, const char *key, const struct s3_stamp *stamp);
/* The keys that start with `prefix`, in order, from the one that follows `after` (or NULL). */
MUST_CHECK int s3_list(struct s3 *bucket, const char *prefix, const char *after, s3_visit_fn *visit,
		       void *context, struct err *err);

/* Proves with a scratch object that both kinds of condition are honoured. -ENOTSUP if not. */
MUST_CHECK int s3_check_conditions(struct s3 *bucket, struct err *err);
