/* Which chunks the intents and manifests in a bucket use. */
#pragma once

#include "tools/remote/notice.h"

struct census {
	struct s3 *bucket;
	uint64_t manifests; /* as many as the last update listed */

	pthread_mutex_t lock; /* for the sets */
	struct marks used;
	struct marks read[2]; /* two halves of a hash of each key and ETag that has been read */
};

/*
 * Adds what is new since the last call: intents first, since a push writes its manifest before it
 * drops its intent. Any manifest that cannot be understood fails it. It keeps `marker` (or NULL)
 * alive.
 */
MUST_CHECK int census_update(struct census *census, struct notice *marker, struct err *err);
void census_free(struct census *census);
