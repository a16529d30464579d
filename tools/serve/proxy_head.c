/* The head of a request, as the guest or another host gets it. */
#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "tools/serve/hosted.h"
#include "tools/serve/proxy.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

#define PORT_VARIABLE "${PORT}"

struct writer {
	struct buf *out;
	const struct hosted *sandbox; /* NULL for another host, which needs the credentials */
	const char *connection;
	bool is_masked;
};

static bool list_has(const char *list, const char *word)
{
	for (size_t len; list && *list; list += len + strspn(list + len, ", \t")) {
		len = strcspn(list, ", \t");
		if (len == strlen(word) && !strncasecmp(list, word, len))
			return true;
	}
	return false;
}

bool proxy_is_hop_header(const char *name, const char *connection)
{
	return list_has("Connection, Keep-Alive, Proxy-Connection, Proxy-Authenticate, "
			"Proxy-Authorization, TE, Trailer, Transfer-Encoding, Upgrade, "
			"Content-Length",
			name) ||
	       list_has(connection, name);
}

static bool is_token(const char *text)
{
	for (const char *at = text; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr("!#$%&'*+-.^_`|~", *at))
			return false;
	return *text;
}

static bool has_control(const char *text)
{
	for (; *text; text++)
		if (iscntrl((unsigned char)*text) && *text != '\t')
			return true;
	return false;
}

static bool has_token(const struct hosted *sandbox, void *value)
{
	return hosted_is_token(value, sandbox->access_token) ||
	       hosted_is_token(value, sandbox->traffic_token);
}

/* The guest's own server may use the same headers for secrets of its own, which do pass. */
static bool is_our_secret(const struct hosted *sandbox, const char *name, const char *value)
{
	const char *space = strrchr(value, ' '), *last_word = space ? space + 1 : value;

	if (has_token(sandbox, (void *)last_word))
		return true;
	if (list_has("X-API-Key, Authorization", name))
		return tenant_is_key(last_word);
	if (strcasecmp(name, "X-Access-Token") != 0 || strlen(value) != TOKEN_BYTES - 1)
		return false;

	SCOPED_HOSTED_LIST others = hosted_select(has_token, (void *)value);

	return others.count;
}

static int put_header(struct buf *out, const char *name, const char *value)
{
	buf_printf(out, "%s: %s\r\n", name, value);
	return is_token(name) && !has_control(value) ? 0 : -EINVAL;
}

static int pass_header(void *context, const char *name, const char *value)
{
	struct writer *writer = context;

	if (proxy_is_hop_header(name, writer->connection) ||
	    list_has("Host, Expect, E2b-Sandbox-Id, E2b-Sandbox-Port, " FORWARDS_HEADER, name))
		return 0;
	if (writer->sandbox && (!strcasecmp(name, "E2B-Traffic-Access-Token") ||
				(writer->is_masked && !strcasecmp(name, "X-Forwarded-Host")) ||
				is_our_secret(writer->sandbox, name, value)))
		return 0;
	return put_header(writer->out, name, value);
}

static int put_host(struct exchange *exchange, struct writer *writer)
{
	json_auto_t *record = writer->sandbox ? hosted_record(exchange->sandbox) : NULL;
	const char *mask = text_member(json_object_get(record, "network"), "maskRequestHost");
	const char *host = exchange_header(exchange, "Host") ?: "localhost";
	SCOPED_BUF masked = {0};

	writer->is_masked = mask && *mask;
	if (!writer->is_masked)
		return put_header(writer->out, "Host", host);
	for (const char *at; (at = strstr(mask, PORT_VARIABLE)); mask = at + strlen(PORT_VARIABLE))
		buf_printf(&masked, "%.*s%u", (int)(at - mask), mask, exchange->guest_port);
	buf_printf(&masked, "%s", mask);
	if (masked.failed)
		return -ENOMEM;
	return put_header(writer->out, "Host", (char *)masked.data)
		       ?: put_header(writer->out, "X-Forwarded-Host", host);
}

/* Ours, and not the client's, so that the guest sees the body end where we do. */
static void put_framing(struct exchange *exchange, struct proxy *proxy, struct writer *writer)
{
	const char *stated = exchange_header(exchange, "Content-Length");
	uint64_t length = 0;

	proxy->is_chunked = exchange_header(exchange, "Transfer-Encoding");
	if (proxy->is_chunked)
		buf_printf(writer->out, "Transfer-Encoding: chunked\r\n");
	else if (stated && !parse_count(stated, &length))
		buf_printf(writer->out, "Content-Length: %" PRIu64 "\r\n", length);
	proxy->asks_for_websocket = !proxy->is_chunked && !length &&
				    !strcmp(exchange->method, "GET") &&
				    list_has(writer->connection, "upgrade") &&
				    list_has(exchange_header(exchange, "Upgrade"), "websocket");
	buf_printf(writer->out, "Connection: %s\r\n\r\n",
		   proxy->asks_for_websocket ? "Upgrade\r\nUpgrade: websocket" : "close");
}

int proxy_put_head(struct exchange *exchange, struct proxy *proxy, struct buf *out)
{
	struct writer writer = {out, proxy->forwards ? NULL : exchange->sandbox,
				exchange_header(exchange, "Connection"), false};
	const char *target = exchange->target;
	const char *encoding = exchange_header(exchange, "Transfer-Encoding");

	if (!is_token(exchange->method) || !strcmp(exchange->method, "CONNECT") || *target != '/' ||
	    has_control(target) || strpbrk(target, " \t"))
		return refuse(exchange, 400, "the request's method or path cannot be passed on");
	if (encoding && strcasecmp(encoding, "chunked") != 0)
		return refuse(exchange, 400,
			      "the only Transfer-Encoding that is served is chunked");
	proxy->is_head = !strcmp(exchange->method, "HEAD");
	buf_printf(out, "%s %s HTTP/1.1\r\n", exchange->method, target);
	if (proxy->forwards)
		buf_printf(out, FORWARDS_HEADER ": %u\r\n", proxy->forwards);
	/* So that it need not read Host as we do. */
	if (proxy->forwards && exchange->guest_port)
		buf_printf(out, "E2b-Sandbox-Id: %s\r\nE2b-Sandbox-Port: %u\r\n",
			   exchange->sandbox_id, exchange->guest_port);

	int rc =
		put_host(exchange, &writer) ?: exchange_each_header(exchange, pass_header, &writer);

	if (rc == -EINVAL)
		return refuse(exchange, 400, "a header has a character that HTTP does not allow");
	put_framing(exchange, proxy, &writer);
	return out->failed ? -ENOMEM : rc;
}
