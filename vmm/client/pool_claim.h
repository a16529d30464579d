/* Taking a sandbox from a pool, in place of starting one. */
#pragma once

#include "vmm/client/start.h"

/* If this is false, nothing has happened, and the launch can go ahead as usual. */
bool pool_claim(struct client *client, const struct sandbox_options *options, bool is_image,
		struct launch *launch, struct sandbox *sandbox);
