/* E2B's code interpreter, by the guest's `py --json`, whose lines have its shape. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>

#include "tools/serve/commands.h"
#include "tools/serve/events.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/reply.h"
#include "tools/serve/router.h"
#include "tools/serve/thread.h"
#include "vmm/base/deadline.h"
#include "vmm/client/interpreter.h"
#include "vmm/client/text_file.h"

#define EXIT_NOT_FOUND 127
/* Longer code goes to stdin, which takes another round trip. */
#define MAX_ARGUMENT_BYTES (4 * KIB)
#define MAX_COMPLAINT_BYTES 500
#define MAX_ANSWER_BYTES (512 * KIB)
/* How long a reply's head waits for a failure that deserves a status. The call may be queued. */
#define FIRST_LINE_MS 2000
/* The first call may have to start Python. */
#define CONTEXT_MS 120000

struct call {
	struct agent_stream stream;
	struct command command;
	struct buf lines;     /* stdout that has not been passed on */
	struct buf complaint; /* the start of stderr, which only py itself writes to */
	struct exec_result result;
	bool is_mid_line;
};

/* Without its client the code has no point. The interrupt keeps its variables. */
static void release(struct exchange *exchange)
{
	struct call *call = exchange->state;
	struct sandbox handle = hosted_handle(exchange->sandbox); /* resumes nothing */
	struct dialer dialer = sandbox_dialer(&handle);
	struct err ignored;

	if (call->result.running)
		ignore_failure(exec_signal(&dialer, call->command.number, SIGINT, &ignored));
	agent_stream_close(&call->stream);
	exec_result_free(&call->result);
	buf_free(&call->lines);
	buf_free(&call->complaint);
	free(call);
}

/* Returns 1 if the guest has no such program. */
static int try_program(struct exchange *exchange, const char *program, const struct buf *rest,
		       struct err *err)
{
	struct call *call = exchange->state;
	SCOPED_BUF fields = {0};
	uint64_t exit_code;

	put_str(&fields, TAG_ARG, program);
	put_str(&fields, TAG_ARG, "--json");
	command_put_environment(&fields, exchange->sandbox);
	buf_append(&fields, rest->data, rest->len);
	fields.failed |= rest->failed;
	agent_stream_close(&call->stream);
	call->stream = (struct agent_stream){.fd = -1};

	int rc = command_start(exchange->sandbox, &fields, &call->stream, &call->command,
			       &exit_code, err);

	call->result.running = !rc;
	return exit_code == EXIT_NOT_FOUND ? 1 : rc;
}

static int try_in_memory(struct exchange *exchange, const struct buf *rest, struct err *err)
{
	SCOPED_LOCK(&exchange->sandbox->installing);
	struct dialer dialer = hosted_dialer(exchange->sandbox);
	int rc = try_program(exchange, INTERPRETER_IN_MEMORY, rest, err);

	if (rc > 0 && !(rc = interpreter_add(&dialer, err)))
		rc = try_program(exchange, INTERPRETER_IN_MEMORY, rest, err);
	return rc > 0 ? -ENOEXEC : rc;
}

/* `rest` has the fields that follow the program's name. */
static int start(struct exchange *exchange, const struct buf *rest)
{
	struct call *call = calloc(1, sizeof(*call));
	struct err err;

	if (!call)
		return -ENOMEM;
	call->stream.fd = -1;
	exchange->state = call;
	exchange->release = release;

	int rc = try_program(exchange, INTERPRETER_ON_DISK, rest, &err);

	if (rc > 0)
		rc = try_in_memory(exchange, rest, &err);
	return rc ? command_refuse(exchange, rc, &err) : 0;
}

static int take_frame(struct call *call, const struct frame *frame, struct err *err)
{
	struct slice bytes = frame->payload;

	if (frame->type == AGENT_STDOUT && bytes.len) {
		buf_append(&call->lines, bytes.data, bytes.len);
		call->is_mid_line = bytes.data[bytes.len - 1] != '\n';
		return call->lines.failed ? err_sys(err, ENOMEM, "cannot hold the output") : 0;
	}
	if (frame->type == AGENT_STDERR) {
		buf_append(&call->complaint, bytes.data,
			   min_u64(bytes.len, MAX_COMPLAINT_BYTES - call->complaint.len));
		return 0;
	}
	/* After a rollback its number may be another command's, which must get no signal. */
	call->result.running = false;
	if (frame->type == AGENT_EXIT)
		return result_read(bytes, &call->result, err);
	return frame->type == FRAME_ERROR ? frame_error(frame, err) : agent_stream_garbled(err);
}

/* Reads until `wanted` bytes of output are in hand, or the call has ended. */
static int gather(struct exchange *exchange, size_t wanted, uint64_t deadline, struct err *err)
{
	struct call *call = exchange->state;
	struct frame frame;
	int rc = 0;

	while (!rc && call->result.running) {
		if ((rc = agent_stream_take(&call->stream, &frame, err))) {
			rc = rc < 0 ? rc : take_frame(call, &frame, err);
			continue;
		}
		if (call->lines.len >= wanted)
			break;
		rc = deadline && monotonic_ns() > deadline
			     ? -ETIMEDOUT
			     : exchange_wait(exchange, call->stream.fd, POLLIN, deadline);
		if (rc < 0)
			return err_set(err, rc, "the interpreter has not answered");
		if ((rc = agent_stream_fill(&call->stream, err)))
			call->result.running = false;
	}
	return rc;
}

/* Whether `py` itself failed, which its lines do not tell. */
static bool describe_failure(const struct call *call, struct err *err)
{
	struct slice said = text_trim(buf_slice(&call->complaint));

	if (call->result.signal)
		err_format(err, 0, "the call was ended by signal %d", call->result.signal);
	else if (call->result.exit_code == EXIT_VMM_FAILED && said.len)
		err_format(err, 0, "%.*s", (int)said.len, (const char *)said.data);
	else
		return false;
	return true;
}

/* Refuses a call whose only output says that it could not be carried out. */
static int check_outcome(struct exchange *exchange)
{
	static const struct {
		const char *name;
		unsigned status;
	} failures[] = {{"ContextNotFound", 404}, {"BadDirectory", 400}, {"TooManyContexts", 409}};
	const struct call *call = exchange->state;
	struct err err;

	if (!call->lines.len)
		return describe_failure(call, &err) ? refuse(exchange, 500, "%s", err.text) : 0;

	json_auto_t *line =
		json_loadb((const char *)call->lines.data, min_u64(call->lines.len, 8 * KIB),
			   JSON_DISABLE_EOF_CHECK, NULL);
	const char *name = text_member(line, "name"), *value = text_member(line, "value");

	for (size_t i = 0; name && value && i < ARRAY_LEN(failures); i++)
		if (!strcmp(name, failures[i].name))
			return refuse(exchange, failures[i].status, "%s", value);
	return 0;
}

static void put_line(struct buf *out, json_t *line)
{
	append_json(out, line);
	buf_append(out, "\n", 1);
}

static int produce(struct exchange *exchange, struct buf *out)
{
	struct call *call = exchange->state;
	SCOPED_BUF notes = {0};
	struct buf empty = *out;
	struct err err;
	int rc = gather(exchange, 1, 0, &err);

	*out = call->lines;
	call->lines = empty;
	if (rc || call->result.running)
		return rc ? rc : 1;
	if (call->is_mid_line)
		return -EPROTO;
	result_explain(&notes, &call->result);
	if (notes.len)
		put_line(out, json_pack("{s:s, s:o, s:o}", "type", "stderr", "text",
					json_text(buf_slice(&notes)), "timestamp",
					json_count(clock_ns(CLOCK_REALTIME))));
	if (describe_failure(call, &err))
		put_line(out, json_pack("{s:s, s:s, s:o, s:s}", "type", "error", "name",
					"InterpreterDied", "value", json_text_or_null(err.text),
					"traceback", ""));
	return 0;
}

static int check_language(struct exchange *exchange, json_t *body)
{
	const char *language = text_member(body, "language");

	if (language && *language && strcasecmp(language, "python") != 0)
		return refuse(exchange, 400,
			      "this server runs only Python, and not %.64s (run that as a command)",
			      language);
	return 0;
}

static void put_option(struct buf *fields, const char *option, const char *value)
{
	if (value && *value) {
		put_str(fields, TAG_ARG, option);
		put_str(fields, TAG_ARG, value);
	}
}

static int send_code(struct agent_stream *stream, struct slice code, struct err *err)
{
	int rc = 0;

	for (size_t at = 0; !rc && at < code.len; at += AGENT_CHUNK_BYTES) {
		frame_put(
			&stream->out, AGENT_STDIN,
			(struct slice){code.data + at, min_u64(code.len - at, AGENT_CHUNK_BYTES)});
		rc = agent_stream_pace(stream, err);
	}
	frame_put(&stream->out, AGENT_END, (struct slice){0});
	return rc ? rc : agent_stream_flush(stream, err);
}

static int execute(struct exchange *exchange)
{
	static const struct member shape[] = {{"code", MEMBER_TEXT, true},
					      {"context_id", MEMBER_TEXT, false},
					      {"language", MEMBER_TEXT, false},
					      {"env_vars", MEMBER_VARIABLES, false},
					      {0}};
	json_t *body = shaped_body(exchange, shape);
	SCOPED_BUF fields = {0};
	struct err err;

	if (!body || check_language(exchange, body))
		return -ECANCELED;

	const char *code = text_member(body, "code");
	bool is_piped = strlen(code) > MAX_ARGUMENT_BYTES || !strcmp(code, "-");

	put_option(&fields, "--context", text_member(body, "context_id"));
	put_str(&fields, TAG_ARG, "--");
	put_str(&fields, TAG_ARG, is_piped ? "-" : code);
	put_u64(&fields, TAG_STDIN, is_piped);
	/* Not as --env, since the audit trail shows arguments. */
	put_variables(&fields, json_object_get(body, "env_vars"));

	int rc = start(exchange, &fields);
	struct call *call = exchange->state;

	if (rc)
		return rc;
	if (is_piped && (rc = send_code(&call->stream, slice_of_str(code), &err)))
		return command_refuse(exchange, rc, &err);
	rc = gather(exchange, 1, deadline_after_ms(FIRST_LINE_MS), &err);
	if (rc && (rc != -ETIMEDOUT || !call->result.running))
		return command_refuse(exchange, rc, &err);
	return check_outcome(exchange) ? -ECANCELED
				       : reply_stream(exchange, 200, "application/x-ndjson",
						      LENGTH_UNKNOWN, produce);
}

/* Runs `py` with these arguments, and answers with what it prints. */
static int manage(struct exchange *exchange, const struct buf *fields)
{
	struct err err;
	int rc = start(exchange, fields);
	const struct call *call = exchange->state;

	if (rc)
		return rc;
	if ((rc = gather(exchange, MAX_ANSWER_BYTES, deadline_after_ms(CONTEXT_MS), &err)))
		return command_refuse(exchange, rc, &err);
	if (check_outcome(exchange))
		return -ECANCELED;
	if (call->result.running || exec_exit_status(&call->result))
		return refuse(exchange, 500, "the interpreter's answer makes no sense");
	return call->lines.len
		       ? reply_bytes(exchange, 200, "application/json", buf_slice(&call->lines))
		       : reply_empty(exchange, 204);
}

static int create_context(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"language", MEMBER_TEXT, false}, {"cwd", MEMBER_TEXT, false}, {0}};
	json_t *body = shaped_body(exchange, shape);
	SCOPED_BUF fields = {0};

	if (!body || check_language(exchange, body))
		return -ECANCELED;
	put_str(&fields, TAG_ARG, "--create");
	put_option(&fields, "--cwd", text_member(body, "cwd"));
	return manage(exchange, &fields);
}

static int act_on_contexts(struct exchange *exchange, const char *action)
{
	SCOPED_BUF fields = {0};

	put_str(&fields, TAG_ARG, action);
	put_str(&fields, TAG_ARG, exchange->parameter[0]);
	return manage(exchange, &fields);
}

static int list_contexts(struct exchange *exchange)
{
	return act_on_contexts(exchange, "--list");
}

static int remove_context(struct exchange *exchange)
{
	return act_on_contexts(exchange, "--remove");
}

static int restart_context(struct exchange *exchange)
{
	return act_on_contexts(exchange, "--restart");
}

#define ROUTE(verb, pattern, handler)                                                              \
	{                                                                                          \
		.method = (verb), .path = (pattern), .handle = (handler),                          \
		.credential = NEEDS_TRAFFIC_TOKEN                                                  \
	}

const struct route interpreter_routes[] = {
	ROUTE("POST", "/execute", execute),
	ROUTE("POST", "/contexts", create_context),
	ROUTE("GET", "/contexts", list_contexts),
	ROUTE("DELETE", "/contexts/{}", remove_context),
	ROUTE("POST", "/contexts/{}/restart", restart_context),
	{0},
};
