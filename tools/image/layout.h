/* Imports an image of an OCI layout, or of `docker save` in its old or its new form. */
#pragma once

#include "tools/image/bundle.h"

/* `tag` may be NULL if there is only one image. */
MUST_CHECK int import_bundle(struct store *store, const char *name, const struct bundle *bundle,
			     const char *tag, struct err *err);
