/* process.Process, and the health of the daemon that would serve it in E2B's guests. */
#include <signal.h>

#include "tools/serve/lifecycle.h"
#include "tools/serve/listener.h"
#include "tools/serve/process_input.h"
#include "tools/serve/router.h"
#include "tools/serve/rpc.h"

#define MAX_TAG_BYTES 1024
#define EXIT_NOT_FOUND 127

static int read_deadline(struct exchange *exchange, uint64_t *timeout_ms, uint64_t *deadline)
{
	int rc = rpc_timeout_ms(exchange, timeout_ms);

	*deadline = *timeout_ms ? monotonic_ns() + *timeout_ms * NS_PER_MS : 0;
	return rc;
}

static int put_size(struct exchange *exchange, struct buf *fields, json_t *pty)
{
	static const struct member shape[] = {{"size", MEMBER_OBJECT, false}, {0}};
	static const struct member size_shape[] = {
		{"cols", MEMBER_COUNT, false}, {"rows", MEMBER_COUNT, false}, {0}};

	if (shape_check(exchange, pty, shape) ||
	    shape_check(exchange, json_object_get(pty, "size"), size_shape))
		return -ECANCELED;

	uint64_t rows = count_member(json_object_get(pty, "size"), "rows", 0);
	uint64_t columns = count_member(json_object_get(pty, "size"), "cols", 0);

	if (rows > UINT16_MAX || columns > UINT16_MAX)
		return refuse(exchange, 400, "a terminal has at most 65535 rows and columns");
	put_u64(fields, TAG_ROWS, rows);
	put_u64(fields, TAG_COLUMNS, columns);
	return 0;
}

/* The agent starts a relative one at the user's home. */
static int put_directory(struct exchange *exchange, struct buf *fields, const char *cwd)
{
	if (cwd[0] == '~' && cwd[1] && cwd[1] != '/')
		return refuse(exchange, 400, "cannot expand user-specific home dir in '%.200s'",
			      cwd);
	if (cwd[0] == '~')
		cwd += 1 + strspn(cwd + 1, "/");
	put_str(fields, TAG_CWD, *cwd ? cwd : ".");
	return 0;
}

static const char *directory_of(json_t *request)
{
	const char *cwd = text_member(json_object_get(request, "process"), "cwd");

	return cwd && *cwd ? cwd : NULL;
}

/* The fields that every agent knows. */
static int put_request(struct exchange *exchange, struct buf *fields, json_t *request)
{
	static const struct member shape[] = {{"cmd", MEMBER_TEXT, true},
					      {"args", MEMBER_TEXT_LIST, false},
					      {"envs", MEMBER_VARIABLES, false},
					      {"cwd", MEMBER_TEXT, false},
					      {0}};
	json_t *process = json_object_get(request, "process");
	json_t *pty = json_object_get(request, "pty");

	if (shape_check(exchange, process, shape) || (pty && put_size(exchange, fields, pty)) ||
	    (directory_of(request) && put_directory(exchange, fields, directory_of(request))))
		return -ECANCELED;

	json_t *arguments = json_object_get(process, "args");

	put_str(fields, TAG_ARG, text_member(process, "cmd"));
	for (size_t i = 0; i < json_array_size(arguments); i++)
		put_str(fields, TAG_ARG, json_string_value(json_array_get(arguments, i)));
	command_put_environment(fields, exchange->sandbox);
	put_variables(fields, json_object_get(process, "envs"));
	if (pty)
		put_u64(fields, TAG_PTY, 1);
	else if (!json_is_false(json_object_get(request, "stdin")))
		put_u64(fields, TAG_STDIN, 1);
	return 0;
}

static void put_sharing(struct buf *fields, json_t *request)
{
	const char *cwd = directory_of(request);

	put_u64(fields, TAG_SHARED, 1);
	if (cwd)
		put_u64(fields, TAG_FROM_HOME, 1);
	command_put_label(fields, text_member(request, "tag"), cwd,
			  json_object_get(json_object_get(request, "process"), "envs"));
}

static int refuse_start(struct exchange *exchange, json_t *request, const char *user, int rc,
			uint64_t exit_code, const struct err *err)
{
	const char *program = text_member(json_object_get(request, "process"), "cmd");

	if (exit_code == EXIT_NOT_FOUND && !strcmp(program, "/bin/bash"))
		return refuse(exchange, 400,
			      "error starting process: this template has no /bin/bash, which the "
			      "SDKs run every command with (add bash to its image)");
	if (!exit_code && rc == -EINVAL && *user)
		return refuse(exchange, 401, "invalid username: '%s'", user);
	if (!exit_code && rc == -ENOENT && directory_of(request))
		return refuse(exchange, 400, "cwd '%.400s' does not exist", directory_of(request));
	if (exit_code || rc == -ENOENT || rc == -EACCES)
		return refuse(exchange, 400, "error starting process: %s", err->text);
	return command_refuse(exchange, rc, err);
}

static int start(struct exchange *exchange)
{
	static const struct member shape[] = {{"process", MEMBER_OBJECT, true},
					      {"pty", MEMBER_OBJECT, false},
					      {"tag", MEMBER_TEXT, false},
					      {"stdin", MEMBER_FLAG, false},
					      {0}};
	json_t *request = rpc_request(exchange);
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	uint64_t timeout_ms, deadline, exit_code;
	char user[RPC_USER_BYTES];
	struct command command;
	struct err err;

	if (!request || shape_check(exchange, request, shape) || rpc_user(exchange, user) ||
	    read_deadline(exchange, &timeout_ms, &deadline) ||
	    put_request(exchange, &fields, request))
		return -ECANCELED;
	if (json_string_length(json_object_get(request, "tag")) > MAX_TAG_BYTES)
		return refuse(exchange, 400, "a tag may have at most %d bytes", MAX_TAG_BYTES);
	put_str(&fields, TAG_USER, *user ? user : NULL);
	if (timeout_ms)
		put_u64(&fields, TAG_TIMEOUT_MS, timeout_ms);

	size_t plain_len = fields.len;

	put_sharing(&fields, request);

	int rc = command_start(exchange->sandbox, &fields, &stream, &command, &exit_code, &err);

	/* The agent of an old snapshot can do all but remember a tag. */
	if (rc == -ENOTSUP && !json_object_get(request, "tag")) {
		agent_stream_close(&stream);
		stream = (struct agent_stream){.fd = -1};
		fields.len = plain_len;
		rc = command_start(exchange->sandbox, &fields, &stream, &command, &exit_code, &err);
	}
	return rc ? refuse_start(exchange, request, user, rc, exit_code, &err)
		  : listener_reply(exchange, &command, &stream, deadline);
}

static int connect_to(struct exchange *exchange)
{
	json_t *request = rpc_request(exchange);
	uint64_t timeout_ms, deadline;
	struct command command;

	if (!request || read_deadline(exchange, &timeout_ms, &deadline) ||
	    command_select(exchange, request, NULL, FINISHED_TOO, &command))
		return -ECANCELED;
	return listener_reply(exchange, &command, NULL, deadline);
}

static int list(struct exchange *exchange)
{
	json_t *request = rpc_request(exchange);
	json_auto_t *processes = json_array();

	if (!request || shape_check(exchange, request, (const struct member[]){{0}}) ||
	    command_list(exchange, processes))
		return -ECANCELED;
	return reply_json(exchange, 200, json_pack("{s:O}", "processes", processes));
}

/* Sends AGENT_SIGNAL or AGENT_RESIZE, and answers. */
static int control(struct exchange *exchange, const struct command *command, uint16_t type,
		   struct buf *fields)
{
	struct dialer dialer = hosted_dialer(exchange->sandbox);
	SCOPED_STREAM stream = {.fd = -1};
	struct frame reply;
	struct err err;

	put_u64(fields, TAG_COMMAND, command->number);

	int rc = agent_call(&dialer, type, fields, &stream, &err);

	if (rc || (rc = agent_stream_expect_ok(&stream, &reply, &err)))
		return command_refuse(exchange, rc, &err);
	return reply_json(exchange, 200, json_object());
}

static int send_signal(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"process", MEMBER_OBJECT, true}, {"signal", MEMBER_TEXT, true}, {0}};
	json_t *request = rpc_request(exchange);
	SCOPED_BUF fields = {0};
	struct command command;

	if (!request || command_select(exchange, request, shape, RUNNING_ONLY, &command))
		return -ECANCELED;

	const char *name = text_member(request, "signal");
	bool kills = !strcmp(name, "SIGNAL_SIGKILL");

	if (!kills && strcmp(name, "SIGNAL_SIGTERM") != 0)
		return refuse(exchange, 400, "'signal' must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	put_u64(&fields, TAG_SIGNAL, kills ? SIGKILL : SIGTERM);
	return control(exchange, &command, AGENT_SIGNAL, &fields);
}

static int update(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"process", MEMBER_OBJECT, true}, {"pty", MEMBER_OBJECT, false}, {0}};
	json_t *request = rpc_request(exchange);
	SCOPED_BUF fields = {0};
	struct command command;

	if (!request || command_select(exchange, request, shape, RUNNING_ONLY, &command))
		return -ECANCELED;
	if (!json_object_get(request, "pty"))
		return reply_json(exchange, 200, json_object());
	if (!command.has_terminal)
		return refuse(exchange, 400, "tty not assigned to process");
	return put_size(exchange, &fields, json_object_get(request, "pty"))
		       ? -ECANCELED
		       : control(exchange, &command, AGENT_RESIZE, &fields);
}

/* It is no traffic, and so resumes nothing. */
static int health(struct exchange *exchange)
{
	struct sandbox_info info;
	struct err err;
	int rc = hosted_describe(exchange->sandbox, &info, &err);

	if (rc && rc != -ENOENT)
		return refuse_err(exchange, rc, &err);
	if (rc || info.state != SANDBOX_IS_RUNNING)
		return refuse(exchange, 502, "sandbox %s was not found%s", exchange->sandbox->id,
			      rc ? "" : " running (connect to it to resume it)");
	return reply_empty(exchange, 204);
}

#define METHOD(name)                                                                               \
	.method = "POST", .path = "/process.Process/" name, .credential = NEEDS_ACCESS_TOKEN

const struct route process_routes[] = {
	{METHOD("Start"), .handle = start, .dialect = DIALECT_RPC_STREAM},
	{METHOD("Connect"), .handle = connect_to, .dialect = DIALECT_RPC_STREAM},
	{METHOD("List"), .handle = list, .dialect = DIALECT_RPC},
	{METHOD("SendInput"), .handle = send_input_handler, .dialect = DIALECT_RPC},
	{METHOD("StreamInput"), .handle = stream_input_handler, .dialect = DIALECT_RPC_STREAM,
	 .receive = stream_input_receive},
	{METHOD("CloseStdin"), .handle = close_stdin_handler, .dialect = DIALECT_RPC},
	{METHOD("SendSignal"), .handle = send_signal, .dialect = DIALECT_RPC},
	{METHOD("Update"), .handle = update, .dialect = DIALECT_RPC},
	{.method = "GET", .path = "/health", .handle = health, .credential = NEEDS_ACCESS_TOKEN},
	{0},
};
