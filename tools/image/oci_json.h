/* The parts of a container image's JSON documents, all of them untrusted. */
#pragma once

#include "tools/image/oci.h"

/* Reads the next `size` bytes, which oci_check_size has passed, into the empty `text`. */
MUST_CHECK int oci_read_json(int fd, uint64_t size, struct buf *text, struct err *err);
/* The caller owns *root. */
MUST_CHECK int oci_json_parse(struct slice text, json_t **root, struct err *err);
/* NULL unless `object` has such a member and it is a string. */
const char *oci_json_string(const json_t *object, const char *key);

MUST_CHECK int oci_check_size(enum oci_role role, uint64_t size, struct err *err);
MUST_CHECK int oci_parse_descriptor(const json_t *json, enum oci_role role,
				    struct oci_descriptor *descriptor, struct err *err);
/* Sets image->layer_count to the length of the array `layers`. */
MUST_CHECK int oci_count_layers(const json_t *layers, struct oci_image *image, struct err *err);
/* Whether an index's entry is a signature, an attestation or the like, and not an image. */
bool oci_is_artifact(const json_t *descriptor);

/* `platform` is a descriptor's, or a configuration. Returns 0, or more the better that it fits. */
unsigned oci_platform_rank(const json_t *platform);
/* Appends it to a list of the form "linux/arm64/v8, linux/s390x". */
void oci_platform_list(struct buf *list, const json_t *platform);
/* Returns -ENOEXEC. */
MUST_CHECK int oci_platform_error(const struct buf *list, struct err *err);

/* Checks a configuration against this host and the image's layers, and fills image->config. */
MUST_CHECK int oci_parse_config(const json_t *config, struct oci_image *image, struct err *err);
/* The digests of the uncompressed layers. */
const json_t *oci_diff_ids(const json_t *config);
