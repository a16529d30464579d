/* The parts of E2B's API that this server does not have. A bare 404 would read as "no such thing".
 */
#include "tools/serve/router.h"

static int refuse_volumes(struct exchange *exchange)
{
	return refuse(exchange, 400,
		      "volumes are not implemented by this server (keep files in a snapshot)");
}

static int refuse_secrets(struct exchange *exchange)
{
	return refuse(exchange, 400,
		      "stored secrets are not implemented by this server (give the value in the "
		      "network's rules)");
}

const struct route absent_routes[] = {
	{NULL, "/volumes*", .handle = refuse_volumes},
	{NULL, "/volumecontent*", .handle = refuse_volumes},
	{NULL, "/secrets*", .handle = refuse_secrets},
	{0},
};
