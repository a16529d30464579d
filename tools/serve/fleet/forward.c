#include "tools/serve/fleet/forward.h"

#include <netdb.h>
#include <stdio.h>

#include "tools/serve/fleet/dial.h"
#include "tools/serve/proxy.h"
#include "vmm/base/text.h"
#include "vmm/net/address.h"

static _Atomic uint64_t forwarded;

/* A client that sends the header only has its request refused sooner. */
unsigned forward_count(struct exchange *exchange)
{
	const char *text = exchange_header(exchange, FORWARDS_HEADER);
	uint64_t count = 0;

	return text && parse_count(text, &count) ? MAX_FORWARDS
						 : (unsigned)min_u64(count, MAX_FORWARDS);
}

uint64_t forward_total(void)
{
	return forwarded;
}

static int begin(struct exchange *exchange)
{
	forwarded++;
	return proxy_begin(exchange, NULL);
}

#define ROUTE(spoken)                                                                              \
	[spoken] = {NULL, "*", proxy_handle, NEEDS_NOTHING, spoken, begin, proxy_receive}

int forward_to(struct exchange *exchange, const struct fleet_host *host, struct err *err)
{
	static const struct route routes[] = {ROUTE(DIALECT_JSON), ROUTE(DIALECT_RPC),
					      ROUTE(DIALECT_RPC_STREAM)};
	struct link link;
	int rc = dial_host(host, &link, err);

	if (rc)
		return rc;

	struct proxy *proxy = proxy_new(link, forward_count(exchange) + 1);

	if (!proxy)
		return err_set(err, EHOSTUNREACH, "this host is out of memory");
	proxy_attach(exchange, proxy);
	exchange->route = &routes[exchange->route->dialect];
	return 0;
}

static int describe_listener(int listener, bool has_tls, struct fleet_host *host, struct err *err)
{
	struct sockaddr_storage bound;
	socklen_t len = sizeof(bound);
	char name[INET6_ADDRSTRLEN], port[8];
	struct endpoint endpoint;

	if (getsockname(listener, (struct sockaddr *)&bound, &len) ||
	    getnameinfo((struct sockaddr *)&bound, len, name, sizeof(name), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV) ||
	    endpoint_parse(name, 0, &endpoint))
		return err_set(err, EINVAL,
			       "cannot tell where this host listens (give --advertise)");
	if (address_classify(&endpoint.address) == ADDRESS_UNUSABLE)
		return err_set(err, EINVAL,
			       "other hosts cannot reach this one at %s (give --advertise "
			       "http%s://ADDRESS:%s)",
			       name, has_tls ? "s" : "", port);
	snprintf(host->url, sizeof(host->url),
		 strchr(name, ':') ? "http%s://[%s]:%s" : "http%s://%s:%s", has_tls ? "s" : "",
		 name, port);
	return 0;
}

int forward_describe_self(const struct server *server, int listener, const char *pem,
			  struct fleet_host *host, struct err *err)
{
	if (pem && dial_pin(host, pem))
		return err_set(err, EINVAL, "--tls-cert holds no PEM certificate");
	if (!server->advertised_url)
		return describe_listener(listener, pem, host, err);
	text_copy(host->url, sizeof(host->url), server->advertised_url);
	for (size_t len = strlen(host->url); len && host->url[len - 1] == '/';)
		host->url[--len] = '\0';
	if (!dial_is_url(host->url, pem))
		return err_set(err, EINVAL,
			       "--advertise is like http%s://10.0.0.5:8790 %s --tls-cert",
			       pem ? "s" : "", pem ? "with" : "without");
	return 0;
}
