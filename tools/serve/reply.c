/* Setting a reply, which http.c sends. */
#include <microhttpd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/serve/exchange.h"
#include "tools/serve/reply.h"
#include "tools/serve/rpc.h"
#include "tools/serve/server.h"

#define STREAM_BLOCK_BYTES (32 * KIB)
#define RETRY_AFTER_SECONDS "1"

static int set_response(struct exchange *exchange, unsigned status, const char *type,
			struct MHD_Response *response)
{
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	exchange->response = response;
	exchange->status = status;
	if (response && type)
		reply_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE, type);
	return response ? 0 : -ENOMEM;
}

int reply_bytes(struct exchange *exchange, unsigned status, const char *type, struct slice bytes)
{
	return set_response(exchange, status, type,
			    MHD_create_response_from_buffer(bytes.len, (void *)bytes.data,
							    MHD_RESPMEM_MUST_COPY));
}

int reply_empty(struct exchange *exchange, unsigned status)
{
	return reply_bytes(exchange, status, NULL, (struct slice){0});
}

static int append_text(const char *text, size_t len, void *out)
{
	buf_append(out, text, len);
	return 0;
}

void append_json(struct buf *out, json_t *value)
{
	out->failed |= !value || json_dump_callback(value, append_text, out,
						    JSON_COMPACT | JSON_REAL_PRECISION(15));
	json_decref(value);
}

int reply_json(struct exchange *exchange, unsigned status, json_t *value)
{
	SCOPED_BUF text = {0};

	append_json(&text, value);
	if (text.failed)
		return set_response(exchange, status, NULL, NULL);
	return reply_bytes(exchange, status, "application/json", buf_slice(&text));
}

static ssize_t read_produced(void *context, uint64_t position, char *to, size_t room)
{
	struct exchange *exchange = context;
	struct buf *produced = &exchange->produced;

	(void)position;
	while (exchange->produced_sent == produced->len) {
		if (exchange->has_produced_all)
			return MHD_CONTENT_READER_END_OF_STREAM;
		produced->len = exchange->produced_sent = 0;

		int rc = exchange->produce(exchange, produced);

		if (rc < 0 || produced->failed)
			return MHD_CONTENT_READER_END_WITH_ERROR;
		exchange->has_produced_all = !rc;
	}

	size_t len = min_u64(room, produced->len - exchange->produced_sent);

	memcpy(to, produced->data + exchange->produced_sent, len);
	exchange->produced_sent += len;
	return (ssize_t)len;
}

int reply_stream(struct exchange *exchange, unsigned status, const char *type, uint64_t length,
		 produce_fn *produce)
{
	_Static_assert(LENGTH_UNKNOWN == MHD_SIZE_UNKNOWN, "passed on as it is");
	exchange->produce = produce;
	exchange->produced.len = 0; /* an earlier refusal was built there */
	return set_response(exchange, status, type,
			    MHD_create_response_from_callback(length, STREAM_BLOCK_BYTES,
							      read_produced, exchange, NULL));
}

int reply_upgrade(struct exchange *exchange, upgraded_fn *upgraded)
{
	exchange->upgraded = upgraded;
	return set_response(exchange, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
			    MHD_create_response_for_upgrade(upgrade_take_over, exchange));
}

bool reply_header(struct exchange *exchange, const char *name, const char *value)
{
	return exchange->response &&
	       MHD_add_response_header(exchange->response, name, value) == MHD_YES;
}

/* The client library's messages name files in the store. Only the operator may learn where it is.
 */
static void hide_store(const struct server *server, struct err *message)
{
	const char *path = server->client.store.path;
	size_t len = strlen(path);

	for (char *found = message->text; len > 1 && (found = strstr(found, path));) {
		/* A guest's path may begin alike. */
		if (found[len] && !strchr("/ :)", found[len])) {
			found += len;
			continue;
		}
		*found++ = '~';
		memmove(found, found + len - 1, strlen(found + len - 1) + 1);
	}
}

void refusal_format(struct exchange *exchange, unsigned status, const char *format, ...)
{
	enum dialect dialect = exchange->route ? exchange->route->dialect : DIALECT_JSON;
	struct buf *body = &exchange->produced;
	struct err message;
	const char *type = "application/json";
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message.text, sizeof(message.text), format, arguments);
	va_end(arguments);
	if (status == MHD_HTTP_INTERNAL_SERVER_ERROR)
		err_report(&message);
	hide_store(exchange->server, &message);
	body->len = 0;
	/* The SDKs take a 502 for the word of a proxy, which does not speak Connect. */
	if (dialect == DIALECT_JSON || status == MHD_HTTP_BAD_GATEWAY) {
		append_json(body, json_pack("{s:i, s:o}", "code", (int)status, "message",
					    json_text(slice_of_str(message.text))));
	} else if (dialect == DIALECT_RPC || rpc_status_is_http_only(status)) {
		append_json(body, rpc_error(status, message.text));
	} else {
		rpc_put_failure(body, status, message.text);
		status = MHD_HTTP_OK;
		type = RPC_STREAM_TYPE;
	}
	reply_bytes(exchange, status, type, buf_slice(body));
	if (status == MHD_HTTP_TOO_MANY_REQUESTS || status == MHD_HTTP_SERVICE_UNAVAILABLE)
		reply_header(exchange, MHD_HTTP_HEADER_RETRY_AFTER, RETRY_AFTER_SECONDS);
}

unsigned status_of_errno(int rc)
{
	switch (-rc) {
	case EINVAL:
	case EISDIR:
	case ENOTDIR:
	case ENAMETOOLONG:
	case ELOOP:
	case EXDEV:
	case E2BIG:
	case ENOTSUP:
		return MHD_HTTP_BAD_REQUEST;
	case EPERM:
	case EACCES:
	case EROFS:
		return MHD_HTTP_FORBIDDEN;
	case ENOENT:
	case ESRCH:
		return MHD_HTTP_NOT_FOUND;
	case EEXIST:
	case ENOTEMPTY:
	case EBUSY:
		return MHD_HTTP_CONFLICT;
	case EMSGSIZE:
	case EFBIG:
		return 413;
	case EAGAIN:
		return MHD_HTTP_TOO_MANY_REQUESTS;
	case EHOSTDOWN:
	case ESHUTDOWN:
		return MHD_HTTP_BAD_GATEWAY;
	case EHOSTUNREACH:
		return MHD_HTTP_SERVICE_UNAVAILABLE;
	case ETIMEDOUT:
		return MHD_HTTP_GATEWAY_TIMEOUT;
	case ENOSPC:
	case EDQUOT:
		return MHD_HTTP_INSUFFICIENT_STORAGE;
	default:
		return MHD_HTTP_INTERNAL_SERVER_ERROR;
	}
}
