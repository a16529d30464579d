/* Which files a template was booted from. A path, a size and a time stand in for a slow hash. */
#pragma once

#include "vmm/base/buf.h"

/* Appends the stamp of a file. Returns 0, or a negative errno from stat. */
MUST_CHECK int stamps_add(struct buf *stamps, const char *path);
/* Whether every stamped file is still as it was. */
bool stamps_are_current(struct slice stamps);
