/* Copies the entries of a root into a new image. oci.h has the same for layers. */
#pragma once

#include "tools/image/source.h"

/* Publishes it as `name`, or leaves the store as it was. */
MUST_CHECK int import_root(struct store *store, const char *name, struct source *source,
			   struct err *err);
/* Whether `path` is one of the ways in which container tools name a blob by its hash. */
bool is_digest_name(const char *path);
