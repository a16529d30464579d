/* Which handler a request is for, and whether it may call it. */
#pragma once

#include "tools/serve/exchange.h"

/* The guest ports that E2B's SDKs name for its daemon and its code interpreter. */
#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999

/* With no sandbox named. */
extern const struct route health_routes[], sandbox_routes[], snapshot_routes[], template_routes[],
	build_routes[], upload_routes[], network_routes[], metric_routes[], extension_routes[],
	absent_routes[];
/* On ENVD_PORT. A signed URL names no sandbox, so the last are found without one too. */
extern const struct route process_routes[], filesystem_routes[], transfer_routes[];
/* What the hosts of a fleet ask each other. */
extern const struct route share_routes[];
extern const struct route interpreter_routes[];
/* On any other port. */
extern const struct route proxy_routes[];

/* Sets the route and its parameters, and checks the credential that it needs. */
MUST_CHECK int router_admit(struct exchange *exchange);
