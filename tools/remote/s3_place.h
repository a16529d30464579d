/* Where a bucket is, and the URLs of what it holds. */
#pragma once

#include "tools/image/origin.h"
#include "vmm/base/buf.h"

#define S3_KEY_BYTES 1024 /* the most that S3 allows, with the prefix */

struct s3_place {
	char url[600];    /* s3://BUCKET[/PREFIX] */
	char name[64];    /* BUCKET */
	char prefix[512]; /* empty, or with a final slash */
	char region[64];
	char base[640]; /* the bucket's own HTTP URL, with no final slash */
	bool is_path_style;
	struct origin origin;
};

/* Copies the variable without surrounding spaces. Returns its length, which is 0 if it is unset. */
MUST_CHECK int s3_variable(const char *name, char *value, size_t capacity, struct err *err);
MUST_CHECK int s3_place_find(struct s3_place *place, const char *url, struct err *err);

void s3_object_url(const struct s3_place *place, const char *key, struct buf *url);
/* `after` and `token` may be NULL. */
void s3_listing_url(const struct s3_place *place, const char *prefix, const char *after,
		    const char *token, struct buf *url);
/* The key that a listing's `stored` name stands for. False if that is not beneath the prefix. */
bool s3_key_of(const struct s3_place *place, const char *stored, char key[S3_KEY_BYTES + 1]);
