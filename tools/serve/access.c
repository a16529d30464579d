/* Which sandbox a request names, and whether it may use it. */
#include <nettle/memops.h>

#include "tools/serve/hosted.h"

int hosted_find_named(struct exchange *exchange)
{
	const char *id = exchange->parameter[0];

	if (!exchange->sandbox)
		exchange->sandbox = hosted_look_up(id);
	if (exchange->sandbox && exchange->sandbox->tenant == exchange->tenant)
		return 0;
	return refuse(exchange, 404, "sandbox %.64s was not found", id);
}

bool hosted_is_token(const char *shown, const char *token)
{
	return shown && strlen(shown) == TOKEN_BYTES - 1 && memeql_sec(shown, token, TOKEN_BYTES);
}

static bool shows_token(struct exchange *exchange, const char *header, const char *token)
{
	return hosted_is_token(exchange_header(exchange, header), token);
}

int hosted_authorize(struct exchange *exchange, enum credential credential)
{
	if (!exchange->sandbox_id[0])
		return refuse(exchange, 400, "E2b-Sandbox-Id is missing");
	if (!exchange->sandbox && !(exchange->sandbox = hosted_look_up(exchange->sandbox_id)))
		return refuse(exchange, 502, "sandbox %s was not found", exchange->sandbox_id);

	const struct hosted *sandbox = exchange->sandbox;
	bool is_port = credential == NEEDS_PORT_ACCESS;
	bool is_traffic = is_port || credential == NEEDS_TRAFFIC_TOKEN;

	if (credential == NEEDS_NOTHING || (is_port && sandbox->allows_public_traffic) ||
	    shows_token(exchange, "X-Access-Token", sandbox->access_token) ||
	    (is_traffic &&
	     shows_token(exchange, "E2B-Traffic-Access-Token", sandbox->traffic_token)))
		return tenant_enter(exchange, sandbox->tenant);
	return refuse(exchange, is_port ? 403 : 401, "%s is missing or wrong",
		      is_traffic ? "E2B-Traffic-Access-Token" : "X-Access-Token");
}
