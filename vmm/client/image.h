/* Adding, listing and removing images. Needs no KVM. */
#pragma once

#include "snapshot/store.h"

/* An image being written. Nothing is visible in the store until it is published. */
struct image_draft {
	int fd; /* an empty file, open for reading and writing */
};

/* Checks `name`, so that a bad one fails before the work and not after it. */
MUST_CHECK int image_draft_begin(struct store *store, const char *name, struct image_draft *draft,
				 struct err *err);
/* Drops the draft, unless it was published. */
void image_draft_abandon(struct image_draft *draft);

/*
 * Flushes the draft, which must be a whole number of pages with no other descriptor open on it,
 * and makes it the image `name`, replacing any older one. `arch` is as in `uname -m`, or "".
 * `config` is as in snapshot/image_config.h.
 */
MUST_CHECK int image_publish(struct store *store, struct image_draft *draft, const char *name,
			     const char *arch, struct slice config, struct err *err);
