/* Reading a request. */
#include "tools/serve/exchange.h"

#include <microhttpd.h>
#include <poll.h>

#include "tools/serve/peer.h"
#include "vmm/base/fd.h"

/* Parsed, a value can take a hundred times the room of its text. */
#define MAX_JSON_VALUES 50000
#define MAX_JSON_DEPTH 32

const char *exchange_header(struct exchange *exchange, const char *name)
{
	return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

const char *exchange_query(struct exchange *exchange, const char *name)
{
	return MHD_lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, name);
}

struct visit {
	pair_fn *visit;
	void *context;
	int rc;
};

static enum MHD_Result visit_pair(void *context, enum MHD_ValueKind kind, const char *name,
				  const char *value)
{
	struct visit *visit = context;

	(void)kind;
	visit->rc = visit->visit(visit->context, name, value ? value : "");
	return visit->rc ? MHD_NO : MHD_YES;
}

static int each_pair(struct exchange *exchange, enum MHD_ValueKind kind, struct visit visit)
{
	MHD_get_connection_values(exchange->connection, kind, visit_pair, &visit);
	return visit.rc;
}

int exchange_each_header(struct exchange *exchange, pair_fn *visit, void *context)
{
	return each_pair(exchange, MHD_HEADER_KIND, (struct visit){visit, context, 0});
}

int exchange_each_query(struct exchange *exchange, pair_fn *visit, void *context)
{
	return each_pair(exchange, MHD_GET_ARGUMENT_KIND, (struct visit){visit, context, 0});
}

static bool is_modest(struct slice text)
{
	size_t values = 0, depth = 0;
	bool in_string = false;

	for (size_t i = 0; i < text.len && values < MAX_JSON_VALUES && depth <= MAX_JSON_DEPTH;
	     i++) {
		uint8_t byte = text.data[i];

		if (byte == '"') {
			in_string = !in_string;
		} else if (in_string) {
			i += byte == '\\';
		} else {
			values += byte == ',' || byte == '[' || byte == '{';
			depth += byte == '[' || byte == '{';
			depth -= depth && (byte == ']' || byte == '}');
		}
	}
	return values < MAX_JSON_VALUES && depth <= MAX_JSON_DEPTH;
}

json_t *exchange_parse(struct exchange *exchange, struct slice text)
{
	json_error_t error;

	if (!is_modest(text)) {
		refusal_format(exchange, 400, "JSON may have at most %d values, nested %d deep",
			       MAX_JSON_VALUES, MAX_JSON_DEPTH);
		return NULL;
	}
	json_decref(exchange->json);
	exchange->json = text.len ? json_loadb((const char *)text.data, text.len,
					       JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error)
				  : json_object();
	if (json_is_object(exchange->json))
		return exchange->json;
	if (exchange->json || !text.len)
		refusal_format(exchange, 400, "the body must be a JSON object");
	else if (json_error_code(&error) == json_error_null_character)
		refusal_format(exchange, 400, "no string may hold a NUL character");
	else
		refusal_format(exchange, 400, "the body is not valid JSON: %s, at byte %d",
			       error.text, error.position);
	return NULL;
}

json_t *exchange_json(struct exchange *exchange)
{
	return exchange_parse(exchange, buf_slice(&exchange->body));
}

int exchange_poll(struct exchange *exchange, struct pollfd *watched, size_t count,
		  uint64_t deadline)
{
	int ready;

	watched[count - 1] = (struct pollfd){exchange->peer->socket, POLLRDHUP, 0};
	do
		ready = poll(watched, count, poll_timeout(deadline));
	while (ready < 0 && errno == EINTR);
	if (ready <= 0)
		return ready ? -errno : -ETIMEDOUT;
	return watched[count - 1].revents ? -EPIPE : 0;
}

int exchange_wait(struct exchange *exchange, int fd, short events, uint64_t deadline)
{
	struct pollfd watched[2] = {{fd, events, 0}};
	int rc = exchange_poll(exchange, watched, ARRAY_LEN(watched), deadline);

	return rc ? rc : watched[0].revents;
}
