#include "tools/serve/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/serve/records.h"
#include "tools/serve/shape.h"
#include "vmm/base/fd.h"
#include "vmm/net/address.h"

#define BACKLOG 4096
#define RECORD "address"
#define URL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]/"

static int parse(const char *text, struct endpoint *endpoint, struct err *err)
{
	const char *colon = strrchr(text, ':');
	bool any_port = colon && !strcmp(colon, ":0");
	char *host = strndup(text, any_port ? (size_t)(colon - text) : strlen(text));
	int rc = !host || endpoint_parse(host, 0, endpoint) || !endpoint->port != any_port;

	free(host);
	return rc ? err_set(err, EINVAL, "--listen needs an address and a port, such as %s",
			    DEFAULT_LISTEN)
		  : 0;
}

static int name(struct settings *settings, struct endpoint endpoint, struct err *err)
{
	struct server *server = &settings->server;
	struct buf url = {0}, domain = {0};

	if (address_classify(&endpoint.address) == ADDRESS_UNUSABLE)
		endpoint.address = address_of("127.0.0.1");
	if (server->url)
		buf_printf(&url, "%s", server->url);
	else
		buf_printf(&url, "http%s://%s", settings->certificate ? "s" : "",
			   endpoint_format(&endpoint).text);
	while (url.len && url.data[url.len - 1] == '/')
		url.data[--url.len] = '\0';
	server->url = (const char *)url.data;
	if (!server->domain) {
		buf_printf(&domain, "localhost:%u", endpoint.port);
		server->domain = (const char *)domain.data;
	}
	if (url.failed || domain.failed)
		return err_sys(err, ENOMEM, "cannot start");
	if (strncmp(server->url, "http", 4) != 0 ||
	    server->url[strspn(server->url, URL_CHARACTERS)] ||
	    server->domain[strspn(server->domain, URL_CHARACTERS)])
		return err_set(err, EINVAL,
			       "--url is like https://vmm.example.com, and --domain like "
			       "vmm.example.com");
	return 0;
}

static int bind_to(struct endpoint *endpoint)
{
	bool is_v4 = address_is_v4(&endpoint->address);
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address = {.v6 = {.sin6_family = is_v4 ? AF_INET : AF_INET6,
			    .sin6_port = htons(endpoint->port)}};
	socklen_t len = is_v4 ? sizeof(address.v4) : sizeof(address.v6);

	if (is_v4)
		memcpy(&address.v4.sin_addr, endpoint->address.bytes + ADDRESS_V4_OFFSET, 4);
	else
		memcpy(&address.v6.sin6_addr, endpoint->address.bytes, 16);

	SCOPED_FD fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
	    bind(fd, &address.any, len) || listen(fd, BACKLOG) ||
	    getsockname(fd, &address.any, &len))
		return -errno;
	endpoint->port = ntohs(address.v6.sin6_port);
	return fd_take(&fd);
}

int address_listen(struct settings *settings, struct err *err)
{
	const struct server *server = &settings->server;
	struct endpoint endpoint;
	int rc = parse(settings->listen, &endpoint, err);
	SCOPED_FD listener = rc ? -1 : bind_to(&endpoint);

	if (!rc && listener < 0)
		rc = err_sys(err, listener, "cannot listen on %s", settings->listen);
	if (rc || (rc = name(settings, endpoint, err)))
		return rc;

	json_auto_t *record = json_pack("{s:s, s:s}", "url", server->url, "domain", server->domain);

	return (rc = record_save(server, ".", RECORD, record, false, err)) ? rc
									   : fd_take(&listener);
}

int address_recall(struct settings *settings, struct err *err)
{
	struct server *server = &settings->server;
	json_t *record = settings->listen ? NULL : record_read(server, ".", RECORD);
	struct endpoint endpoint;
	int rc = parse(settings->listen ? settings->listen : DEFAULT_LISTEN, &endpoint, err);

	if (!server->url && !settings->certificate)
		server->url = text_member(record, "url");
	if (!server->domain)
		server->domain = text_member(record, "domain");
	return rc ? rc : name(settings, endpoint, err);
}
