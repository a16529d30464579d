/* The reply of a server in the guest, or of another host: parsed, and written anew. */
#include <poll.h>
#include <strings.h>

#include "tools/serve/proxy.h"

#define SWITCHING_PROTOCOLS 101
/* The HTTP library has 2 * MAX_HEAD_BYTES for the request's head and this together. */
#define MAX_REPLY_HEAD_BYTES (16 * KIB)
/* What another host may have added to the head of a guest's. */
#define HOST_HEAD_BYTES 256
#define MAX_INTERIM_REPLIES 16

/* What on_headers_complete returns. */
enum {
	HAS_BODY,
	HAS_NO_BODY,
	IS_UPGRADE,
};

static int add_text(http_parser *parser, const char *at, size_t len, bool is_value)
{
	struct proxy *proxy = parser->data;

	if (proxy->has_head) /* trailers are dropped */
		return 0;
	if (proxy->is_in_value != is_value)
		buf_append(&proxy->headers, "", 1);
	proxy->is_in_value = is_value;
	buf_append(&proxy->headers, at, len);
	return memchr(at, '\0', len) ||
	       proxy->headers.len > MAX_REPLY_HEAD_BYTES + (proxy->forwards ? HOST_HEAD_BYTES : 0);
}

static int on_name(http_parser *parser, const char *at, size_t len)
{
	return add_text(parser, at, len, false);
}

static int on_value(http_parser *parser, const char *at, size_t len)
{
	return add_text(parser, at, len, true);
}

static int on_head(http_parser *parser)
{
	struct proxy *proxy = parser->data;
	unsigned status = parser->status_code;

	if (proxy->is_in_value)
		buf_append(&proxy->headers, "", 1);
	proxy->has_head = true;
	proxy->length = parser->flags & F_CONTENTLENGTH ? parser->content_length : LENGTH_UNKNOWN;
	if (status == SWITCHING_PROTOCOLS)
		return IS_UPGRADE;
	return proxy->is_head || status < 200 || status == 204 || status == 304 ? HAS_NO_BODY
										: HAS_BODY;
}

static int on_body(http_parser *parser, const char *at, size_t len)
{
	struct proxy *proxy = parser->data;

	buf_append(&proxy->body, at, len);
	return proxy->body.failed;
}

static int on_end(http_parser *parser)
{
	struct proxy *proxy = parser->data;

	proxy->is_whole = true;
	http_parser_pause(parser, 1);
	return 0;
}

/* Parses what has come, or else waits for more. -EPROTO if it is no reply, or is cut short. */
static int advance(struct exchange *exchange, struct proxy *proxy)
{
	static const http_parser_settings callbacks = {.on_header_field = on_name,
						       .on_header_value = on_value,
						       .on_headers_complete = on_head,
						       .on_body = on_body,
						       .on_message_complete = on_end};
	struct buf *in = &proxy->received;
	bool is_last = !in->len;

	if (!in->len && !proxy->has_ended) {
		int rc = exchange_wait(exchange, proxy->next.socket, POLLIN, proxy->deadline);

		if (rc > 0)
			proxy_fill(proxy);
		return rc < 0 ? rc : 0;
	}
	/* With no bytes, this tells the parser of the end. */
	buf_consume(in, min_u64(in->len, http_parser_execute(&proxy->parser, &callbacks,
							     (const char *)in->data, in->len)));
	return !proxy->is_whole && (is_last || proxy->parser.http_errno) ? -EPROTO : 0;
}

static int await_head(struct exchange *exchange, struct proxy *proxy)
{
	for (int i = 0; i < MAX_INTERIM_REPLIES; i++) {
		int rc = 0;

		http_parser_init(&proxy->parser, HTTP_RESPONSE);
		proxy->parser.data = proxy;
		proxy->headers.len = 0;
		proxy->is_in_value = proxy->has_head = proxy->is_whole = false;
		while (!rc && !proxy->has_head)
			rc = advance(exchange, proxy);

		unsigned status = proxy->parser.status_code;

		if (rc || proxy->headers.failed)
			return rc ?: -ENOMEM;
		if (status == SWITCHING_PROTOCOLS)
			return proxy->asks_for_websocket && proxy->is_whole ? 0 : -EPROTO;
		if (status < 100 || status >= 200)
			return status >= 200 && status < 600 ? 0 : -EPROTO;
	}
	return -EPROTO;
}

/* Takes the first header off `rest`. */
static bool next_header(struct slice *rest, const char **name, const char **value)
{
	const char **texts[] = {name, value};

	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		const uint8_t *end = rest->len ? memchr(rest->data, '\0', rest->len) : NULL;

		if (!end)
			return false;
		*texts[i] = (const char *)rest->data;
		*rest = (struct slice){end + 1, rest->len - (size_t)(end + 1 - rest->data)};
	}
	return true;
}

static const char *find_header(const struct proxy *proxy, const char *wanted)
{
	struct slice rest = buf_slice(&proxy->headers);

	for (const char *name, *value; next_header(&rest, &name, &value);)
		if (!strcasecmp(name, wanted))
			return value;
	return NULL;
}

static void pass_headers(struct exchange *exchange, const struct proxy *proxy)
{
	const char *connection = find_header(proxy, "Connection");
	struct slice rest = buf_slice(&proxy->headers);

	for (const char *name, *value; next_header(&rest, &name, &value);)
		if (!proxy_is_hop_header(name, connection))
			reply_header(exchange, name, value);
}

static int produce_body(struct exchange *exchange, struct buf *out)
{
	struct proxy *proxy = exchange->state;
	int rc = 0;

	while (!rc && !proxy->body.len && !proxy->is_whole)
		rc = advance(exchange, proxy);
	buf_append(out, proxy->body.data, proxy->body.len);
	proxy->body.len = 0;
	return rc ?: !proxy->is_whole;
}

int proxy_collect(struct exchange *exchange, struct proxy *proxy, size_t limit)
{
	int rc = await_head(exchange, proxy);

	while (!rc && !proxy->is_whole)
		rc = proxy->body.len > limit ? -EFBIG : advance(exchange, proxy);
	return rc;
}

int proxy_reply(struct exchange *exchange)
{
	struct proxy *proxy = exchange->state;
	int rc = await_head(exchange, proxy);
	const char *encoding = find_header(proxy, "Transfer-Encoding");
	unsigned status = proxy->parser.status_code;

	if (rc == -EPROTO && proxy->forwards)
		return refuse(exchange, 502, "the sandbox's host went away before it answered");
	if (rc == -EPROTO || (encoding && strcasecmp(encoding, "chunked") != 0))
		return refuse(
			exchange, 502,
			"the server on port %u gave no HTTP/1 reply with a head of up to 16 KiB",
			exchange->guest_port);
	if (rc)
		return rc == -EPIPE ? refuse(exchange, 400, "the client has gone") : rc;
	if (status == SWITCHING_PROTOCOLS) {
		rc = reply_upgrade(exchange, proxy_tunnel);
		reply_header(exchange, "Upgrade", "websocket");
	} else if (status == 204 || status == 304) {
		rc = reply_empty(exchange, status);
	} else {
		rc = reply_stream(exchange, status, NULL, proxy->length, produce_body);
	}
	pass_headers(exchange, proxy);
	return rc;
}
