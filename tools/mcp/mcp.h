/* `vmm mcp`: sandboxes as the tools of a Model Context Protocol server. See docs/mcp.md. */
#pragma once

#include "vmm/client/start.h"

/* What the operator allows the model. */
struct mcp_limits {
	uint64_t timeout_ms;
	uint64_t output_bytes; /* of text in one result */
	uint64_t forks;        /* at a time */
	uint64_t checkpoints;  /* of each sandbox */
};

/*
 * Serves stdin and stdout until the client leaves. `options` are for the first sandbox, and may
 * have no `from`.
 */
MUST_CHECK int mcp_serve(struct client *client, const struct sandbox_options *options,
			 const struct mcp_limits *limits, struct err *err);
