#include "tools/serve/rpc.h"

#include <strings.h>

#include "tools/serve/base64.h"
#include "tools/serve/reply.h"
#include "vmm/base/text.h"

#define ENVELOPE_BYTES 5
#define FLAG_END 2
#define DEFAULT_KEEPALIVE_S 50
#define BASIC "Basic "

int rpc_take_message(struct exchange *exchange, struct slice *rest, json_t **message)
{
	if (rest->len < ENVELOPE_BYTES)
		return 0;

	size_t len = __builtin_bswap32(load_le32(rest->data + 1));

	if (rest->data[0])
		return refuse(exchange, 400, "a message must be uncompressed JSON, with flags 0");
	if (len > MAX_BODY_BYTES)
		return refuse(exchange, 413, "a message may have at most %s",
			      format_size(MAX_BODY_BYTES).text);
	if (rest->len - ENVELOPE_BYTES < len)
		return 0;
	*message = exchange_parse(exchange, (struct slice){rest->data + ENVELOPE_BYTES, len});
	rest->data += ENVELOPE_BYTES + len;
	rest->len -= ENVELOPE_BYTES + len;
	return *message ? 1 : -ECANCELED;
}

json_t *rpc_request(struct exchange *exchange)
{
	const char *type = exchange_header(exchange, "Content-Type");
	struct slice rest = buf_slice(&exchange->body);
	json_t *message = NULL;

	if (type && strcasestr(type, "proto")) {
		refusal_format(exchange, 415, "only Connect's JSON encoding is served");
		return NULL;
	}
	if (exchange->route->dialect == DIALECT_RPC)
		return exchange_json(exchange);

	int rc = rpc_take_message(exchange, &rest, &message);

	if (rc >= 0 && (!rc || rest.len))
		rc = refuse(exchange, 400, "the body must be one whole Connect message");
	return rc < 0 ? NULL : message;
}

static size_t begin_frame(struct buf *out, uint8_t flags)
{
	const uint8_t envelope[ENVELOPE_BYTES] = {flags};

	buf_append(out, envelope, sizeof(envelope));
	return out->len;
}

size_t rpc_begin_message(struct buf *out)
{
	return begin_frame(out, 0);
}

void rpc_finish_message(struct buf *out, size_t begun)
{
	if (!out->failed)
		store_le32(out->data + begun - 4, __builtin_bswap32((uint32_t)(out->len - begun)));
}

static void put_frame(struct buf *out, uint8_t flags, json_t *value)
{
	size_t begun = begin_frame(out, flags);

	append_json(out, value);
	rpc_finish_message(out, begun);
}

void rpc_put_message(struct buf *out, json_t *message)
{
	put_frame(out, 0, message);
}

void rpc_put_end(struct buf *out)
{
	put_frame(out, FLAG_END, json_object());
}

void rpc_put_failure(struct buf *out, unsigned status, const char *message)
{
	put_frame(out, FLAG_END, json_pack("{s:o}", "error", rpc_error(status, message)));
}

json_t *rpc_error(unsigned status, const char *message)
{
	static const struct {
		unsigned status;
		const char *code;
	} codes[] = {
		{400, "invalid_argument"}, {401, "unauthenticated"},    {403, "permission_denied"},
		{404, "not_found"},        {409, "already_exists"},     {413, "resource_exhausted"},
		{415, "invalid_argument"}, {429, "resource_exhausted"}, {501, "unimplemented"},
		{503, "unavailable"},      {504, "deadline_exceeded"},  {507, "resource_exhausted"},
	};
	const char *code = "internal";

	for (size_t i = 0; i < ARRAY_LEN(codes); i++)
		if (codes[i].status == status)
			code = codes[i].code;
	return json_pack("{s:s, s:o}", "code", code, "message", json_text(slice_of_str(message)));
}

bool rpc_status_is_http_only(unsigned status)
{
	return status == 401 || status == 413 || status == 415;
}

int rpc_timeout_ms(struct exchange *exchange, uint64_t *ms)
{
	const char *text = exchange_header(exchange, "Connect-Timeout-Ms");

	*ms = 0;
	if (text && (parse_count(text, ms) || *ms > LONGEST_DURATION_MS))
		return refuse(exchange, 400, "Connect-Timeout-Ms must be a count of milliseconds");
	return 0;
}

uint64_t rpc_keepalive_ms(struct exchange *exchange)
{
	const char *text = exchange_header(exchange, "Keepalive-Ping-Interval");
	uint64_t seconds;

	if (!text || parse_count(text, &seconds) || !seconds)
		seconds = DEFAULT_KEEPALIVE_S;
	return min_u64(seconds, DEFAULT_KEEPALIVE_S) * 1000;
}

int rpc_user(struct exchange *exchange, char user[RPC_USER_BYTES])
{
	const char *header = exchange_header(exchange, "Authorization");
	SCOPED_BUF decoded = {0};

	user[0] = '\0';
	if (!header)
		return 0;
	if (strncasecmp(header, BASIC, strlen(BASIC)) != 0 ||
	    base64_decode(&decoded, slice_of_str(header + strlen(BASIC))) || !decoded.len)
		return refuse(exchange, 401, "Authorization must be Basic, with the guest's user");

	const uint8_t *colon = memrchr(decoded.data, ':', decoded.len);
	size_t len = colon ? (size_t)(colon - decoded.data) : decoded.len;

	if (len >= RPC_USER_BYTES || memchr(decoded.data, '\0', len))
		return refuse(exchange, 401, "Authorization names no possible user");
	memcpy(user, decoded.data, len);
	user[len] = '\0';
	return 0;
}
