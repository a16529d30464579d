/* Pulling an image that a command names and the store lacks. */
#pragma once

#include "snapshot/store.h"

/* `vmm-image pull-for-client REF` writes nothing to stdout but the reason for a failure. */
#define PULL_FOR_CLIENT "pull-for-client"

/*
 * Runs `vmm image pull FROM`, unless the store has an image or snapshot of that name, or `from` is
 * a bare word: only one with ':', '/' or '@' is taken for a reference. 0 in those cases too.
 */
MUST_CHECK int image_pull_if_missing(const struct store *store, const char *from, struct err *err);

/* Returns -ENOENT, with a message that says what to do. */
MUST_CHECK int image_missing(const char *from, struct err *err);
