/*
 * An object that names some chunks for a limited time: a push's intent to use them, or a
 * collection's to delete them. Its key is FOLDER/RANDOM.SECONDS, and it has run out once the store
 * calls it older than that. Its writer relies on it for only half as long.
 */
#pragma once

#include <pthread.h>

#include "tools/remote/marks.h"
#include "tools/remote/s3.h"

#define PUSH_NOTICES "pushes/"
#define COLLECTION_NOTICES "collections/"

struct notice {
	struct s3 *bucket;
	char key[64];
	uint64_t life_s;
	struct buf body;
	pthread_mutex_t lock;          /* for the rest */
	uint64_t boot_ns, realtime_ns; /* from before it was last written */
	bool has_lapsed;
};

/* $VMM_NOTICE_SECONDS overrides `life_s`. Call notice_fini whatever the result. */
MUST_CHECK int notice_post(struct notice *notice, struct s3 *bucket, const char *folder,
			   uint64_t life_s, const struct marks *chunks, struct err *err);
/* Writes it again when that is due. -ETIME if it may have run out since it was posted. Any thread.
 */
MUST_CHECK int notice_renew(struct notice *notice, struct err *err);
/* The same, and asks the store too, since a paused virtual machine's clocks may stand still. */
MUST_CHECK int notice_confirm(struct notice *notice, struct err *err);
void notice_fini(struct notice *notice);

enum notice_state {
	NOTICE_LIVE,
	NOTICE_RUN_OUT,
	NOTICE_FOREIGN, /* some other program's object */
};

/* For a key that a listing of one of the two folders gave. */
enum notice_state notice_state(const char *key, const struct s3_stamp *stamp);
/* Adds its chunks, or none if it has gone. */
MUST_CHECK int notice_read(struct s3 *bucket, const char *key, struct marks *chunks,
			   struct err *err);
