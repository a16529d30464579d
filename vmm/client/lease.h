/* Making a sandbox's running depend on its host's lease; see snapshot/host_lease.h. */
#pragma once

#include "vmm/client/sandbox.h"

/*
 * For good, and for its forks too. It may be running or paused, and is not woken.
 * -EPROTONOSUPPORT if it runs under a keeper that is too old to obey.
 */
MUST_CHECK int sandbox_bind_to_lease(struct sandbox *sandbox, struct err *err);
