#include "tools/serve/router.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <strings.h>

#include "tools/serve/fleet/fleet.h"
#include "tools/serve/hosted.h"
#include "tools/serve/server.h"
#include "tools/serve/tenant.h"
#include "vmm/base/text.h"

#define DIGITS "0123456789"
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyz" DIGITS

typedef const struct route *const plane[];

static plane control_plane = {metric_routes, /* before /sandboxes/{} */
			      sandbox_routes,  snapshot_routes, template_routes,  build_routes,
			      upload_routes,   network_routes,  extension_routes, health_routes,
			      transfer_routes, share_routes,    absent_routes,    NULL};
static plane envd_plane = {process_routes, filesystem_routes, transfer_routes, NULL};
static plane interpreter_plane = {interpreter_routes, NULL};
static plane proxy_plane = {proxy_routes, NULL};

static int set_destination(struct exchange *exchange, const char *id, size_t id_len, uint64_t port)
{
	if (!id_len || id_len >= sizeof(exchange->sandbox_id) || strspn(id, ID_CHARACTERS) < id_len)
		return refuse(exchange, 400, "a sandbox's id has only the characters a-z and 0-9");
	if (!port || port > UINT16_MAX)
		return refuse(exchange, 400, "a sandbox's port is a number from 1 to 65535");
	memcpy(exchange->sandbox_id, id, id_len);
	exchange->guest_port = (uint16_t)port;
	return 0;
}

/* PORT-ID.DOMAIN, as the SDKs' getHost gives it. */
static int read_host(struct exchange *exchange)
{
	const char *host = exchange_header(exchange, MHD_HTTP_HEADER_HOST);
	const char *domain = exchange->server->domain;
	size_t digits = host ? strspn(host, DIGITS) : 0, domain_len = strcspn(domain, ":");

	if (!digits || host[digits] != '-')
		return 0;

	const char *id = host + digits + 1, *dot = strchr(id, '.');

	if (!dot || strcspn(dot + 1, ":") != domain_len ||
	    strncasecmp(dot + 1, domain, domain_len) != 0)
		return 0;
	return set_destination(exchange, id, (size_t)(dot - id), strtoull(host, NULL, 10));
}

static int read_destination(struct exchange *exchange)
{
	const char *id = exchange_header(exchange, "E2b-Sandbox-Id");
	const char *port_text = exchange_header(exchange, "E2b-Sandbox-Port");
	uint64_t port = ENVD_PORT;

	if (!id)
		return read_host(exchange);
	if (port_text && parse_count(port_text, &port))
		port = 0;
	return set_destination(exchange, id, strlen(id), port);
}

/* Fills `found` with the text of each parameter. */
static bool path_matches(const char *pattern, const char *target, struct slice *found)
{
	for (; *pattern && *pattern != '*'; pattern++) {
		if (*pattern == '{') {
			size_t len = strcspn(target, "/?");

			if (!len)
				return false;
			*found++ = (struct slice){(const uint8_t *)target, len};
			target += len;
			pattern++;
		} else if (*pattern != *target++) {
			return false;
		}
	}
	return *pattern || !*target || *target == '?';
}

static int take_parameters(struct exchange *exchange, const struct slice *found)
{
	/* It would cut a parameter, or a value of the query, short. */
	if (strstr(exchange->target, "%00") && exchange->route != proxy_routes)
		return refuse(exchange, 400, "a URL cannot hold a NUL character");
	for (size_t i = 0; i < MAX_PATH_PARAMETERS && found[i].len; i++) {
		if (!(exchange->parameter[i] = strndup((const char *)found[i].data, found[i].len)))
			return -ENOMEM;
		MHD_http_unescape(exchange->parameter[i]);
	}
	return 0;
}

static int find_route(struct exchange *exchange, plane tables)
{
	bool path_is_known = false;

	for (; *tables; tables++) {
		for (const struct route *route = *tables; route->path; route++) {
			struct slice found[MAX_PATH_PARAMETERS] = {0};

			if (!path_matches(route->path, exchange->target, found))
				continue;
			path_is_known = true;
			if (route->method && strcmp(route->method, exchange->method) != 0)
				continue;
			exchange->route = route;
			return take_parameters(exchange, found);
		}
	}
	return refuse(exchange, path_is_known ? 405 : 404, "this server has no %.16s %.*s",
		      exchange->method, (int)min_u64(strcspn(exchange->target, "?"), 200),
		      exchange->target);
}

int router_admit(struct exchange *exchange)
{
	int rc = read_destination(exchange);
	uint16_t port = exchange->guest_port;

	if (!rc)
		rc = find_route(exchange, !port                      ? control_plane
					  : port == ENVD_PORT        ? envd_plane
					  : port == INTERPRETER_PORT ? interpreter_plane
								     : proxy_plane);
	if (rc)
		return rc;

	enum credential credential = exchange->route->credential;

	if (credential == NEEDS_KEY && !(rc = tenant_authorize(exchange)))
		exchange->is_trusted = true;
	if (rc || (rc = fleet_route(exchange)) || credential == NEEDS_KEY ||
	    credential == NEEDS_NOTHING)
		return rc;
	rc = hosted_authorize(exchange, credential);
	exchange->is_trusted = !rc;
	return rc;
}
