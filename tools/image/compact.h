/* Closes the gaps that deleted files left, since an image's size is the least disk that runs it. */
#pragma once

#include "tools/image/volume.h"

/* Moves the highest blocks into the gaps, if those are large. The directories must be written. */
MUST_CHECK errcode_t compact_volume(struct volume *volume);
