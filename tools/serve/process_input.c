#include "tools/serve/process_input.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "tools/serve/base64.h"
#include "tools/serve/commands.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/rpc.h"
#include "tools/serve/shape.h"

/* StreamInput's messages are not charged to a key, as other bodies are. */
#define MAX_STREAMED_MESSAGE_BYTES (2 * MIB)

/* Waits for as long as the command does not read and the client stays. */
static int send_and_await(struct exchange *exchange, struct agent_stream *stream, struct err *err)
{
	struct frame reply = {0};
	int rc = stream->out.failed ? err_sys(err, ENOMEM, "cannot hold the input") : 0;

	for (size_t sent = 0; !rc && !(rc = agent_stream_take(stream, &reply, err));) {
		size_t left = stream->out.len - sent;
		int ready =
			exchange_wait(exchange, stream->fd, left ? POLLIN | POLLOUT : POLLIN, 0);

		if (ready < 0)
			return err_set(err, ECONNRESET, "the client has gone");
		if (ready & ~POLLOUT) {
			rc = agent_stream_fill(stream, err) ? -ECONNRESET : 0;
			continue;
		}

		ssize_t n = send(stream->fd, stream->out.data + sent, left,
				 MSG_NOSIGNAL | MSG_DONTWAIT);

		sent += n > 0 ? (size_t)n : 0;
	}
	if (rc < 0 || reply.type == FRAME_OK)
		return rc < 0 ? rc : 0;
	return reply.type == FRAME_ERROR ? frame_error(&reply, err) : agent_stream_garbled(err);
}

/* Gives it `bytes`, or the end of its input if that is NULL. */
static int deliver(struct exchange *exchange, const struct command *command,
		   const struct buf *bytes)
{
	struct dialer dialer = hosted_dialer(exchange->sandbox);
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct err err;

	put_u64(&fields, TAG_COMMAND, command->number);

	int rc = agent_call(&dialer, AGENT_INPUT, &fields, &stream, &err);

	for (size_t at = 0; bytes && at < bytes->len; at += AGENT_CHUNK_BYTES)
		frame_put(&stream.out, AGENT_STDIN,
			  (struct slice){bytes->data + at,
					 min_u64(bytes->len - at, AGENT_CHUNK_BYTES)});
	if (!bytes)
		frame_put(&stream.out, AGENT_END, (struct slice){0});
	frame_put(&stream.out, FRAME_OK, (struct slice){0});
	if (!rc)
		rc = send_and_await(exchange, &stream, &err);
	if (rc == -EPIPE)
		return refuse(exchange, 400, "stdin not enabled or closed (start it with stdin)");
	return rc ? command_refuse(exchange, rc, &err) : 0;
}

static int give_input(struct exchange *exchange, const struct command *command, json_t *input)
{
	static const struct member shape[] = {
		{"stdin", MEMBER_TEXT, false}, {"pty", MEMBER_TEXT, false}, {0}};
	SCOPED_BUF bytes = {0};

	if (shape_check(exchange, input, shape))
		return -ECANCELED;
	if (json_object_size(input) != 1)
		return refuse(exchange, 400, "'input' must have either 'stdin' or 'pty'");

	const char *text = text_member(input, command->has_terminal ? "pty" : "stdin");

	if (!text)
		return refuse(exchange, 400, "%s",
			      command->has_terminal
				      ? "tty assigned to process: input goes to 'pty', not 'stdin'"
				      : "tty not assigned to process: input goes to 'stdin'");
	if (base64_decode(&bytes, slice_of_str(text)))
		return refuse(exchange, 400, "the input is not base64");
	return deliver(exchange, command, &bytes);
}

int send_input_handler(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"process", MEMBER_OBJECT, true}, {"input", MEMBER_OBJECT, true}, {0}};
	json_t *request = rpc_request(exchange);
	struct command command;

	if (!request || command_select(exchange, request, shape, RUNNING_ONLY, &command) ||
	    give_input(exchange, &command, json_object_get(request, "input")))
		return -ECANCELED;
	return reply_json(exchange, 200, json_object());
}

int close_stdin_handler(struct exchange *exchange)
{
	json_t *request = rpc_request(exchange);
	struct command command;

	if (!request || command_select(exchange, request, NULL, RUNNING_ONLY, &command))
		return -ECANCELED;
	if (command.has_terminal)
		return refuse(exchange, 400,
			      "cannot close stdin for PTY process (send Ctrl+D, 0x04, instead)");
	return deliver(exchange, &command, NULL) ? -ECANCELED
						 : reply_json(exchange, 200, json_object());
}

struct input_stream {
	struct command command; /* its number is 0 before `start` */
	struct buf unread;
};

static void release_input_stream(struct exchange *exchange)
{
	struct input_stream *stream = exchange->state;

	buf_free(&stream->unread);
	free(stream);
}

static int take_message(struct exchange *exchange, struct command *command, json_t *message)
{
	static const struct member shape[] = {{"start", MEMBER_OBJECT, false},
					      {"data", MEMBER_OBJECT, false},
					      {"keepalive", MEMBER_OBJECT, false},
					      {0}};
	static const struct member data_shape[] = {{"input", MEMBER_OBJECT, true}, {0}};

	if (shape_check(exchange, message, shape))
		return -ECANCELED;
	if (json_object_size(message) != 1)
		return refuse(exchange, 400,
			      "a message has one of 'start', 'data' and 'keepalive'");

	json_t *start = json_object_get(message, "start"), *data = json_object_get(message, "data");

	if (start)
		return command_select(exchange, start, NULL, RUNNING_ONLY, command);
	if (!data)
		return 0;
	if (!command->number)
		return refuse(exchange, 400, "'start' must come before any 'data'");
	return shape_check(exchange, data, data_shape)
		       ? -ECANCELED
		       : give_input(exchange, command, json_object_get(data, "input"));
}

int stream_input_receive(struct exchange *exchange, struct slice piece)
{
	struct input_stream *stream = exchange->state;
	json_t *message;
	int rc;

	if (!stream && !(exchange->state = stream = calloc(1, sizeof(*stream))))
		return -ENOMEM;
	exchange->release = release_input_stream;
	buf_append(&stream->unread, piece.data, piece.len);
	if (stream->unread.failed)
		return -ENOMEM;

	struct slice rest = buf_slice(&stream->unread);

	while ((rc = rpc_take_message(exchange, &rest, &message)) > 0)
		if ((rc = take_message(exchange, &stream->command, message)))
			return rc;
	buf_consume(&stream->unread, stream->unread.len - rest.len);
	if (!rc && rest.len > MAX_STREAMED_MESSAGE_BYTES)
		return refuse(exchange, 413, "a message of StreamInput may have at most 2 MiB");
	return rc;
}

int stream_input_handler(struct exchange *exchange)
{
	const struct input_stream *stream = exchange->state;
	SCOPED_BUF reply = {0};

	if (stream && stream->unread.len)
		return refuse(exchange, 400, "the body ended in the middle of a message");
	rpc_put_message(&reply, json_object());
	rpc_put_end(&reply);
	return reply.failed ? -ENOMEM
			    : reply_bytes(exchange, 200, RPC_STREAM_TYPE, buf_slice(&reply));
}
