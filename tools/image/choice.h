/* Chooses one of the images that an OCI layout or `docker save` lists. */
#pragma once

#include <jansson.h>

#include "vmm/base/err.h"

/*
 * Leaves in `entries`, the array of an index.json or a manifest.json, only those of the image
 * that has `tag`. If that is NULL, there must be only one image.
 */
MUST_CHECK int choose_image(json_t *entries, const char *tag, struct err *err);
