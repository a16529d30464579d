/* Each key's sandboxes across the fleet: an index in the bucket, by time of creation. */
#pragma once

#include "tools/serve/hosted.h"

/* Before its deed is first written, and before that is deleted. Both may be repeated. */
MUST_CHECK int roster_add(const struct hosted *sandbox, struct err *err);
MUST_CHECK int roster_remove(const struct hosted *sandbox, struct err *err);
