/* Removing from a bucket the chunks that nothing uses. docs/buckets.md says why it is safe. */
#pragma once

#include "tools/remote/s3.h"

struct bucket_collection {
	uint64_t removed, freed_bytes;
	uint64_t kept, kept_bytes;
};

/* A dry run changes nothing, and counts what would go. */
MUST_CHECK int bucket_collect(struct s3 *bucket, bool is_dry_run, struct bucket_collection *result,
			      struct err *err);
