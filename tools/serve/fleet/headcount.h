/* Roughly how many sandboxes each key has in the whole fleet, for its quota. */
#pragma once

#include "tools/serve/tenant.h"

/*
 * The last count of its roster, and this host's changes since; 0 before the first. It waits for a
 * new count for a second at most. `more` is how many it is about to make.
 */
uint64_t headcount_of(const struct tenant *tenant, uint64_t more);
void headcount_adjust(const struct tenant *tenant, int change);
