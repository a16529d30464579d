/*
 * The layers that images were pulled from, as blobs/IMAGE_ID-DIGEST in the store. Images that share
 * a layer have a hard link each, and collection removes the links of an image that has gone.
 *
 * A blob has no name until its image is published, so a pull that fails or is killed leaves
 * nothing.
 */
#pragma once

#include "tools/image/oci.h"

/* Returns an empty file. */
MUST_CHECK int blob_create(const struct store *store, struct err *err);
/* -EBADMSG unless the file is that blob. */
MUST_CHECK int blob_verify(int fd, const struct oci_descriptor *blob, struct err *err);

/* Returns a verified copy, or a negative errno if there is none. */
MUST_CHECK int blob_cache_open(const struct store *store, const struct oci_descriptor *blob);
/* A failure only costs a later download. */
void blob_cache_keep(const struct store *store, uint64_t image_id,
		     const struct oci_descriptor *blob, int fd);
