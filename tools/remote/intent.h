/*
 * How a push keeps `vmm gc` from its chunks. docs/buckets.md says why this is enough.
 *
 *	do {
 *		intent_announce()
 *		look which chunks exist and send the others, with intent_renew() before each
 *		intent_confirm(), write the manifest, intent_fulfil()
 *		intent_free()
 *	} while (one of them gave -ETIME, a few times at most);
 *
 * -ETIME means that the intent ran out, as when the process was suspended. Whatever was learned
 *about which chunks exist is then void. A push that fails leaves its intent to run out, since its
 * manifest may still be on the way.
 */
#pragma once

#include "tools/remote/s3.h"

struct intent;

/*
 * `hashes` are `count` SHA-256 values, `stride` bytes apart: every chunk that the manifest will
 * name. It waits while a collection is deleting any of them.
 */
MUST_CHECK int intent_announce(struct intent **intent, struct s3 *bucket, const void *hashes,
			       size_t count, size_t stride, struct err *err);
/* Any thread may call it. It sends something only every few minutes. */
MUST_CHECK int intent_renew(struct intent *intent, struct err *err);
MUST_CHECK int intent_confirm(struct intent *intent, struct err *err);
MUST_CHECK int intent_fulfil(struct intent *intent, struct err *err);
/* Sends nothing, and takes NULL. */
void intent_free(struct intent *intent);
