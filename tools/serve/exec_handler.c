/*
 * A command with one reply, as `vmm exec --json` gives it. That program is not run, because its
 * arguments, and so the caller's variables, would show in the host's list of processes.
 */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "tools/serve/base64.h"
#include "tools/serve/commands.h"
#include "tools/serve/events.h"
#include "tools/serve/extensions.h"
#include "tools/serve/sandboxes.h"
#include "vmm/base/deadline.h"
#include "vmm/client/checkpoint.h"
#include "vmm/client/exec_json.h"
#include "vmm/client/exec_result.h"

#define DEFAULT_TIMEOUT_MS 60000
#define MAX_OUTPUT_BYTES MIB

struct execution {
	struct agent_stream stream; /* `out` is the request, and then all of stdin */
	size_t sent;
	uint64_t timeout_ms;
	bool client_has_gone;
	struct exec_result result;
};

static void execution_free(struct execution *execution)
{
	agent_stream_close(&execution->stream);
	exec_result_free(&execution->result);
}

static void put_each(struct buf *fields, uint16_t tag, const json_t *texts)
{
	for (size_t i = 0; i < json_array_size(texts); i++)
		put_str(fields, tag, json_string_value(json_array_get(texts, i)));
}

static int put_command(struct exchange *exchange, json_t *body, struct buf *fields)
{
	json_t *argv = json_object_get(body, "argv"), *writable = json_object_get(body, "writable");
	const char *script = text_member(body, "shell");

	if (script ? argv != NULL : !json_array_size(argv))
		return refuse(exchange, 400, "give either 'shell' or an 'argv' that is not empty");
	if (writable && !json_array_size(writable))
		return refuse(exchange, 400, "'writable' must name a folder (or leave it out)");
	if (script) {
		put_str(fields, TAG_ARG, "/bin/sh");
		put_str(fields, TAG_ARG, "-c");
		put_str(fields, TAG_ARG, "--");
		put_str(fields, TAG_ARG, script);
	}
	put_each(fields, TAG_ARG, argv);
	command_put_environment(fields, exchange->sandbox);
	put_variables(fields, json_object_get(body, "env"));
	put_str(fields, TAG_CWD, text_member(body, "cwd"));
	put_str(fields, TAG_USER, text_member(body, "user"));
	put_each(fields, TAG_WRITABLE, writable);
	if (flag_member(body, "no_net"))
		put_u64(fields, TAG_NO_NET, 1);
	return 0;
}

static int read_input(struct exchange *exchange, json_t *body, struct buf *input)
{
	const char *text = text_member(body, "stdin"), *coded = text_member(body, "stdin_base64");

	if (text && coded)
		return refuse(exchange, 400, "give either 'stdin' or 'stdin_base64'");
	if (text)
		buf_append(input, text, strlen(text));
	if (coded && base64_decode(input, slice_of_str(coded)))
		return refuse(exchange, 400, "'stdin_base64' is not valid base64");
	return input->failed ? -ENOMEM : 0;
}

static int prepare(struct exchange *exchange, json_t *body, struct execution *execution)
{
	uint64_t most_ms = exchange->tenant->quota[QUOTA_TIMEOUT];
	struct buf *out = &execution->stream.out;
	SCOPED_BUF fields = {0};
	SCOPED_BUF input = {0};
	struct err err;
	int rc = put_command(exchange, body, &fields);

	if (rc || (rc = read_input(exchange, body, &input)))
		return rc;
	execution->timeout_ms =
		count_member(body, "timeout_ms", min_u64(DEFAULT_TIMEOUT_MS, most_ms));
	if (!execution->timeout_ms || execution->timeout_ms > most_ms)
		return refuse(exchange, 400, "for this key, 'timeout_ms' is from 1 to %" PRIu64,
			      most_ms);
	put_u64(&fields, TAG_TIMEOUT_MS, execution->timeout_ms);
	if (input.len)
		put_u64(&fields, TAG_STDIN, 1);
	if ((rc = agent_put_request(out, AGENT_EXEC, &fields, &err)))
		return refuse_err(exchange, rc, &err);
	for (size_t at = 0; at < input.len; at += AGENT_CHUNK_BYTES)
		frame_put(out, AGENT_STDIN,
			  (struct slice){input.data + at,
					 min_u64(input.len - at, AGENT_CHUNK_BYTES)});
	if (input.len)
		frame_put(out, AGENT_END, (struct slice){0});
	return out->failed ? -ENOMEM : 0;
}

static void send_some(struct execution *execution)
{
	const struct buf *out = &execution->stream.out;
	ssize_t n = send(execution->stream.fd, out->data + execution->sent,
			 out->len - execution->sent, MSG_NOSIGNAL | MSG_DONTWAIT);

	if (n >= 0)
		execution->sent += (size_t)n;
	else if (errno != EAGAIN && errno != EINTR)
		execution->sent = out->len; /* the result, or the reason, may still come */
}

static int keep(struct exec_output *output, struct slice bytes, struct err *err)
{
	size_t len = min_u64(bytes.len, MAX_OUTPUT_BYTES - output->bytes.len);

	buf_append(&output->bytes, bytes.data, len);
	output->dropped += bytes.len - len;
	return output->bytes.failed ? err_sys(err, ENOMEM, "cannot keep the command's output") : 0;
}

/* 1 once there is a result. */
static int take_frame(struct exec_result *result, const struct frame *frame, struct err *err)
{
	int rc;

	if (frame->type == FRAME_ERROR)
		return (rc = exec_result_read_refusal(result, frame, err)) ? rc : 1;
	if (!result->command) {
		struct fields in = fields_of(frame->payload);

		exec_result_read_identity(result, &in);
		return in.bad || frame->type != AGENT_STARTED ? agent_stream_garbled(err) : 0;
	}
	if (frame->type == AGENT_STDOUT || frame->type == AGENT_STDERR)
		return keep(frame->type == AGENT_STDOUT ? &result->out : &result->err,
			    frame->payload, err);
	if (frame->type != AGENT_EXIT)
		return agent_stream_garbled(err);
	return (rc = result_read(frame->payload, result, err)) ? rc : 1;
}

static int follow(struct exchange *exchange, struct execution *execution, struct err *err)
{
	struct agent_stream *stream = &execution->stream;
	uint64_t start_by = deadline_after_ms(AGENT_SILENCE_MS);
	struct frame frame;
	int rc = 0;

	while (!rc) {
		/* The agent enforces the timeout. This is for one that has hung, or babbles. */
		uint64_t deadline =
			start_by +
			(execution->result.command ? execution->timeout_ms * NS_PER_MS : 0);
		short events = execution->sent < stream->out.len ? POLLIN | POLLOUT : POLLIN;
		int ready = monotonic_ns() < deadline
				    ? exchange_wait(exchange, stream->fd, events, deadline)
				    : -ETIMEDOUT;

		execution->client_has_gone = ready == -EPIPE;
		if (ready < 0)
			return ready == -ETIMEDOUT ? agent_stream_silent(err)
						   : err_set(err, EPIPE, "the client has gone");
		if (ready & POLLOUT)
			send_some(execution);
		if (ready & ~POLLOUT)
			rc = agent_stream_fill(stream, err);
		while (!rc && (rc = agent_stream_take(stream, &frame, err)) > 0)
			rc = take_frame(&execution->result, &frame, err);
	}
	return rc < 0 ? rc : 0;
}

static int run(struct exchange *exchange, struct execution *execution, struct err *err)
{
	struct sandbox handle = hosted_handle(exchange->sandbox);
	struct dialer dialer = sandbox_dialer(&handle);
	int rc = agent_dial(&dialer, &execution->stream, err);

	if (!rc && !(rc = follow(exchange, execution, err)))
		exec_result_explain(&execution->result, execution->timeout_ms, 0);
	return rc;
}

/* Nobody could collect the result of one whose client has gone. */
static int run_plainly(struct exchange *exchange, struct execution *execution, struct err *err)
{
	struct sandbox handle = hosted_handle(exchange->sandbox);
	struct dialer dialer = sandbox_dialer(&handle);
	struct err ignored; /* its timeout ends it anyway */
	int rc = run(exchange, execution, err);

	if (execution->client_has_gone && execution->result.command)
		ignore_failure(exec_signal(&dialer, execution->result.command, SIGKILL, &ignored));
	return rc;
}

/* Should this server die meanwhile, the keeper rolls back by itself. */
static int run_atomically(struct exchange *exchange, struct execution *execution, struct err *err)
{
	struct sandbox handle = hosted_handle(exchange->sandbox);
	struct checkpoint before;
	struct err ignored; /* the first failure is the one to report */
	int rc = checkpoint_take(&handle, NULL, HOLD_UNDO, &before, err);

	if (rc)
		return rc;
	if ((rc = run(exchange, execution, err))) {
		ignore_failure(checkpoint_undo(&before, &ignored));
		return rc;
	}
	return exec_exit_status(&execution->result) ? checkpoint_undo(&before, err)
						    : checkpoint_release(&before, err);
}

static int refuse_failure(struct exchange *exchange, int rc, const struct err *err)
{
	/* The agent's word on a directory. A 404 would be taken for the sandbox's end. */
	if (rc == -ENOENT || rc == -EACCES)
		rc = -EINVAL;
	/* It was interrupted. A 503 would invite the client to run it twice. */
	if (rc == -ECANCELED || command_failure_status(rc) == 503)
		rc = -EBUSY;
	return sandbox_refuse(exchange, rc, err);
}

int exec_handler(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"argv", MEMBER_TEXT_LIST, false},    {"shell", MEMBER_TEXT, false},
		{"env", MEMBER_VARIABLES, false},     {"cwd", MEMBER_TEXT, false},
		{"user", MEMBER_TEXT, false},         {"stdin", MEMBER_TEXT, false},
		{"stdin_base64", MEMBER_TEXT, false}, {"timeout_ms", MEMBER_COUNT, false},
		{"no_net", MEMBER_FLAG, false},       {"writable", MEMBER_TEXT_LIST, false},
		{"atomic", MEMBER_FLAG, false},       {0}};
	__attribute__((cleanup(execution_free))) struct execution execution = {.stream.fd = -1};
	json_t *body = shaped_body(exchange, shape);
	bool is_atomic = flag_member(body, "atomic");
	struct err err;
	int rc = body ? prepare(exchange, body, &execution) : -ECANCELED;

	if (rc || (rc = extension_wake(exchange)))
		return rc;
	if ((rc = (is_atomic ? run_atomically : run_plainly)(exchange, &execution, &err)))
		return refuse_failure(exchange, rc, &err);
	json_t *object = exec_json(&execution.result);

	json_object_set_new(object, "rolled_back",
			    json_boolean(is_atomic && exec_exit_status(&execution.result)));
	return reply_json(exchange, 200, object);
}
