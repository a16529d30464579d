#include "tools/mcp/wire.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/fd.h"

#define MAX_BATCH 64
#define READ_BYTES (64 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Only the protocol's version 2025-03-26 has them. */
struct rpc_batch {
	json_t *replies;
	size_t unfinished;
};

int wire_open(struct wire *wire, wire_handler_fn *handle, void *context, struct err *err)
{
	SCOPED_FD nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	*wire = (struct wire){
		.in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
		.out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
		.handle = handle,
		.context = context,
	};
	if (nothing < 0 || wire->in < 0 || wire->out < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
	    dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		return err_sys(err, errno, "cannot take over stdin and stdout");
	return 0;
}

void wire_close(struct wire *wire)
{
	fd_close(&wire->in);
	fd_close(&wire->out);
	buf_free(&wire->line);
}

static void send_line(struct wire *wire, json_t *message)
{
	char *text = json_dumps(message, JSON_STYLE | JSON_COMPACT);

	if (wire->out >= 0 && (!text || fd_write_all(wire->out, text, strlen(text)) ||
			       fd_write_all(wire->out, "\n", 1)))
		fd_close(&wire->out);
	free(text);
	json_decref(message);
}

static void release_batch(struct wire *wire, struct rpc_batch *batch)
{
	if (!batch || --batch->unfinished)
		return;
	if (json_array_size(batch->replies))
		send_line(wire, json_incref(batch->replies));
	json_decref(batch->replies);
	free(batch);
}

void wire_leave_unanswered(struct wire *wire, struct rpc_request *request)
{
	release_batch(wire, request->batch);
	json_decref(request->id);
	*request = (struct rpc_request){0};
}

static void reply(struct wire *wire, struct rpc_request *request, const char *kind, json_t *body)
{
	json_t *message =
		json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", request->id, kind, body);

	if (request->batch)
		json_array_append_new(request->batch->replies, message);
	else
		send_line(wire, message);
	wire_leave_unanswered(wire, request);
}

void wire_refuse(struct wire *wire, struct rpc_request *request, enum rpc_error code,
		 const char *message, json_t *data)
{
	reply(wire, request, "error",
	      json_pack("{s:i, s:o, s:o*}", "code", code, "message",
			json_text(slice_of_str(message)), "data", data));
}

void wire_answer(struct wire *wire, struct rpc_request *request, json_t *result)
{
	if (result)
		reply(wire, request, "result", result);
	else
		wire_refuse(wire, request, RPC_INTERNAL_ERROR, "out of memory", NULL);
}

static void take_message(struct wire *wire, json_t *message, struct rpc_request request)
{
	const char *version = json_c_string(json_object_get(message, "jsonrpc"));
	const char *method = json_c_string(json_object_get(message, "method"));
	json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");

	request.id = json_is_string(id) || json_is_integer(id) ? json_incref(id) : NULL;
	/* We ask nothing, and to answer an answer could go on for ever. */
	if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
		wire_leave_unanswered(wire, &request);
	else if (!version || strcmp(version, "2.0") != 0 || !method || (id && !request.id))
		wire_refuse(wire, &request, RPC_INVALID_REQUEST,
			    "a request has jsonrpc \"2.0\", a method, and a string or integer id",
			    NULL);
	else if (id && params && !json_is_null(params) && !json_is_object(params))
		wire_refuse(wire, &request, RPC_INVALID_PARAMS, "params must be an object", NULL);
	else
		wire->handle(wire->context, &request, method, params);
}

static void refuse_line(struct wire *wire, enum rpc_error code, const char *message)
{
	wire_refuse(wire, &(struct rpc_request){0}, code, message, NULL);
}

static void take_batch(struct wire *wire, json_t *messages, size_t bytes)
{
	size_t count = json_array_size(messages);
	struct rpc_batch *batch = count && count <= MAX_BATCH ? malloc(sizeof(*batch)) : NULL;

	if (!batch) {
		refuse_line(wire, RPC_INVALID_REQUEST, "a batch has from 1 to 64 messages");
		return;
	}
	*batch = (struct rpc_batch){json_array(), count + 1};
	for (size_t i = 0; i < count; i++)
		take_message(wire, json_array_get(messages, i),
			     (struct rpc_request){.batch = batch, .bytes = bytes / count});
	release_batch(wire, batch);
}

static void take_line(struct wire *wire, const char *text, size_t len)
{
	size_t blank = len >= 3 && !memcmp(text, BYTE_ORDER_MARK, 3) ? 3 : 0;
	json_error_t problem;
	struct err err;

	while (blank < len && (text[blank] == ' ' || text[blank] == '\t' || text[blank] == '\r'))
		blank++;
	if (blank == len)
		return;

	json_t *message =
		json_loadb(text + blank, len - blank, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);

	if (!message) {
		err_format(&err, 0, "the line is not JSON: %s", problem.text);
		refuse_line(wire, RPC_PARSE_ERROR, err.text);
	} else if (json_is_array(message)) {
		take_batch(wire, message, len);
	} else {
		take_message(wire, message, (struct rpc_request){.bytes = len});
	}
	json_decref(message);
}

static void add_to_line(struct wire *wire, const char *text, size_t len)
{
	if (wire->skips_line)
		return;
	buf_append(&wire->line, text, len);
	if (wire->line.len <= WIRE_MAX_LINE && !wire->line.failed)
		return;
	wire->skips_line = true;
	buf_free(&wire->line);
	refuse_line(wire, RPC_INVALID_REQUEST, "the line is over the limit of 4 MiB");
}

static void end_line(struct wire *wire)
{
	take_line(wire, (const char *)wire->line.data, wire->line.len);
	buf_free(&wire->line);
	wire->skips_line = false;
}

static void read_some(struct wire *wire)
{
	char chunk[READ_BYTES];
	ssize_t n = read(wire->in, chunk, sizeof(chunk));

	if (n < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (n <= 0) {
		end_line(wire);
		fd_close(&wire->in);
		return;
	}
	for (const char *at = chunk, *end = chunk + n; at < end;) {
		const char *newline = memchr(at, '\n', (size_t)(end - at));

		add_to_line(wire, at, (size_t)((newline ? newline : end) - at));
		if (newline)
			end_line(wire);
		at = newline ? newline + 1 : end;
	}
}

short wire_poll(struct wire *wire, int fd, short events, uint64_t deadline)
{
	struct pollfd watch[] = {{fd, events, 0}, {wire->in, POLLIN, 0}, {wire->out, 0, 0}};

	if (poll(watch, ARRAY_LEN(watch), poll_timeout(deadline)) <= 0)
		return 0;
	if (watch[2].revents)
		fd_close(&wire->out);
	else if (watch[1].revents)
		read_some(wire);
	return watch[0].revents;
}
