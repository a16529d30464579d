#include "tools/remote/intent.h"

#include <poll.h>
#include <stdlib.h>

#include "tools/remote/notice.h"

/* Long, since all it costs is that a killed push's chunks stay a while, and its retry finds them.
 */
#define LIFE_S 3600
#define LOOK_EVERY_MS 200

struct intent {
	struct notice notice;
};

struct lookout {
	struct notice *own;
	const struct marks *needed;
	struct err *err;
};

/* 1 if this collection is deleting a chunk that the push needs. */
static int is_in_the_way(void *context, const char *key, const struct s3_stamp *stamp)
{
	const struct lookout *lookout = context;
	SCOPED_MARKS doomed = {0};
	int rc = 0;

	if (notice_state(key, stamp) == NOTICE_LIVE)
		rc = notice_read(lookout->own->bucket, key, &doomed, lookout->err);
	for (size_t i = 0; !rc && i < doomed.count; i++)
		rc = marks_have(lookout->needed, doomed.mark[i]);
	return rc;
}

static int wait_for_collections(struct notice *own, const struct marks *needed, struct err *err)
{
	struct lookout lookout = {own, needed, err};

	for (;;) {
		int rc = s3_list(own->bucket, COLLECTION_NOTICES, NULL, is_in_the_way, &lookout,
				 err);

		if (rc <= 0 || (rc = notice_renew(own, err)))
			return rc;
		poll(NULL, 0, LOOK_EVERY_MS);
	}
}

int intent_announce(struct intent **announced, struct s3 *bucket, const void *hashes, size_t count,
		    size_t stride, struct err *err)
{
	struct intent *intent = malloc(sizeof(*intent));
	SCOPED_MARKS needed = {0};

	*announced = NULL;
	if (!intent)
		return err_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		marks_add(&needed, mark_of((const uint8_t *)hashes + i * stride));
	marks_sort(&needed);

	int rc = notice_post(&intent->notice, bucket, PUSH_NOTICES, LIFE_S, &needed, err)
			 ?: wait_for_collections(&intent->notice, &needed, err);

	if (rc)
		intent_free(intent);
	else
		*announced = intent;
	return rc;
}

int intent_renew(struct intent *intent, struct err *err)
{
	return notice_renew(&intent->notice, err);
}

int intent_confirm(struct intent *intent, struct err *err)
{
	return notice_confirm(&intent->notice, err);
}

int intent_fulfil(struct intent *intent, struct err *err)
{
	struct err unimportant;
	int rc = notice_renew(&intent->notice, err);

	/* The push is whole, and an intent that stays runs out by itself. */
	if (!rc)
		ignore_failure(s3_delete(intent->notice.bucket, intent->notice.key, &unimportant));
	return rc;
}

void intent_free(struct intent *intent)
{
	if (intent)
		notice_fini(&intent->notice);
	free(intent);
}
