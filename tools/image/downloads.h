/* Getting an image's layers into files: from the cache, or a few at a time from the registry. */
#pragma once

#include "tools/image/registry.h"

struct download {
	const struct oci_descriptor *blob;
	struct http_body body;
	atomic_int stage;
	bool was_cached;
};

/* Zero-initialise it. */
struct downloads {
	bool ignores_cache;
	size_t count;
	struct download item[OCI_MAX_LAYERS]; /* one for each different layer */
};

/* Verifies each, and shows progress. It borrows `image`. Call downloads_fini whatever the result.
 */
MUST_CHECK int downloads_run(struct downloads *downloads, const struct store *store,
			     struct registry *registry, const struct oci_image *image,
			     struct err *err);
void downloads_fini(struct downloads *downloads);

/* NULL if it is not among them. */
const struct download *downloads_find(const struct downloads *downloads,
				      const struct oci_descriptor *blob);
