/* Copies the entries of a source into a new ext4 image. */
#pragma once

#include "tools/image/source.h"

/* `fd` is an empty file. *arch becomes a constant string as in `uname -m`, or "" if unknown. */
MUST_CHECK int import_root(struct source *source, int fd, const char **arch, struct err *err);
