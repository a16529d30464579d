/* Who owned the sandboxes that ended last. It is kept only in memory. */
#pragma once

#include "tools/serve/tenant.h"

#define ENDED_REMEMBERED 10000

void ended_note(const char *id, const struct tenant *owner);
bool ended_was_owned_by(const char *id, const struct tenant *tenant);
