/* The digest of what a step of a build is made from. */
#pragma once

#include "snapshot/build_cache.h"

/* `description` is any bytes. `tree` is a file or folder whose content counts too, or NULL. */
MUST_CHECK int build_key_make(const struct buf *description, const char *tree,
			      struct build_key *key, struct err *err);
