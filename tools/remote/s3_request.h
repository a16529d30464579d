/* One signed request to a bucket, with its retries. Only the s3*.c files use this. */
#pragma once

#include <curl/curl.h>

#include "tools/remote/s3.h"
#include "tools/remote/s3_credentials.h"
#include "tools/remote/s3_place.h"

#define S3_IDLE_HANDLES 64

struct s3 {
	struct s3_place place;
	struct s3_credentials credentials;
	char authorities[PATH_MAX], authority_folder[PATH_MAX]; /* empty for the system's */
	uint64_t patience_ms, max_attempts;                     /* 0 attempts: no limit */
	_Atomic uint64_t seen_at; /* when an answer last showed that the bucket exists */

	pthread_mutex_t lock; /* for the handles, each of which keeps its connection */
	CURL *idle[S3_IDLE_HANDLES];
	size_t idle_count;
};

struct s3_request {
	const char *method;
	const struct buf *url;
	const char *header; /* one more, or NULL */
	struct slice body;  /* of a PUT */
	struct buf *out;    /* NULL drops the answer's body */
	size_t limit;
};

struct s3_reply {
	long status;
	struct s3_stamp stamp;
	time_t date;
	unsigned sends; /* above 1, an earlier copy may have taken effect */
	char region[64];
	char complaint[2048]; /* the start of a refusal's body */
};

/* 0 for any final answer, whatever its status. */
MUST_CHECK int s3_send(struct s3 *bucket, const struct s3_request *request, struct s3_reply *reply,
		       struct err *err);

static inline bool s3_succeeded(const struct s3_reply *reply)
{
	return reply->status / 100 == 2;
}

static inline uint64_t s3_age(time_t date, time_t modified)
{
	return modified > 0 && date > modified ? (uint64_t)(date - modified) : 0;
}

/* Whether another try may get a better answer. */
bool s3_refusal_may_pass(const struct s3_reply *reply);
/* The error for an answer that is no success. */
MUST_CHECK int s3_explain_refusal(const struct s3 *bucket, const struct s3_reply *reply,
				  struct err *err);
