/* Filling untouched RAM from a view, at the least cost for the pages that the guest will touch. */
#pragma once

#include "snapshot/memory.h"

/* Extents shorter than this are copied; a mapping each would cost more. */
#define RESTORE_SHORTEST_MAPPING 4

MUST_CHECK int restore_memory(struct memory *memory, const struct working_set *expected);
