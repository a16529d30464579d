/* A read-only root, with a few directories that are writable in memory. For PID 1 of a guest only.
 */
#pragma once

#include "vmm/base/err.h"

/* Does whichever part is not in force. `home` is the default user's. Returns how many directories
 * became writable. */
MUST_CHECK int agent_workspace_enforce(const char *home, struct err *err);
