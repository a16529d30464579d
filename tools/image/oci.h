/*
 * Container images in the OCI format or Docker's schema 2, wherever their blobs are kept.
 *
 * oci_resolve reads only JSON, and so refuses a foreign or oversized image before any layer is
 * fetched. oci_import then reads each layer once. Both verify every blob that they read.
 */
#pragma once

#include <jansson.h>

#include "snapshot/store.h"
#include "tools/image/bounds.h"
#include "tools/image/digest.h"

enum oci_role {
	OCI_MANIFEST, /* or an index; a registry serves these two apart from other blobs */
	OCI_CONFIG,
	OCI_LAYER,
};

struct oci_descriptor {
	enum oci_role role;
	struct digest digest;
	uint64_t size; /* within the limit for its role */
	/* Set where the digest is that of the uncompressed tar, as in `docker save`'s old form. */
	bool is_diff_id;
};

struct oci_blobs {
	/*
	 * Returns a file descriptor, whose next `blob->size` bytes are the blob. The caller closes
	 * it before it opens another.
	 */
	int (*open)(void *context, const struct oci_descriptor *blob, struct err *err);
	void *context;
};

/* Zero-initialise it. */
struct oci_image {
	struct digest digest; /* of its manifest, not of an index; empty if it has none */
	struct buf config;    /* as in snapshot/image_config.h */
	size_t layer_count;
	struct oci_descriptor layers[OCI_MAX_LAYERS]; /* the lowest first; one may repeat */
};

/*
 * `document` is a manifest, or an index that leads to this host's. -ENOEXEC if the image is for
 * other platforms, which the message names. Call oci_image_fini whatever the result.
 */
MUST_CHECK int oci_resolve(const struct oci_blobs *blobs, struct slice document,
			   struct oci_image *image, struct err *err);
/* The same for an index that is already parsed. */
MUST_CHECK int oci_resolve_json(const struct oci_blobs *blobs, const json_t *document,
				struct oci_image *image, struct err *err);
void oci_image_fini(struct oci_image *image);

/*
 * Stacks the layers and publishes them as the image `name`, or leaves the store as it was.
 * -EBADMSG if a blob has the wrong digest or is cut short.
 */
MUST_CHECK int oci_import(struct store *store, const char *name, const struct oci_image *image,
			  const struct oci_blobs *blobs, struct err *err);
