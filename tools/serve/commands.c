#include "tools/serve/commands.h"

#include <inttypes.h>

#include "tools/serve/lifecycle.h"
#include "vmm/client/exec_result.h"

/* A little above what an honest agent has. */
#define MAX_LISTING_BYTES (10 * MIB)
/* Each takes far more memory in a reply than in the agent's listing. */
#define MAX_LISTED_VALUES 50000

static void put_variable(struct buf *fields, const char *name, const char *value)
{
	size_t begun = put_begin(fields, TAG_ENV);

	buf_append(fields, name, strlen(name));
	buf_append(fields, "=", 1);
	buf_append(fields, value, strlen(value) + 1);
	put_end(fields, begun);
}

void command_put_environment(struct buf *fields, struct hosted *sandbox)
{
	json_auto_t *record = hosted_record(sandbox);
	const char *template = text_member(record, "templateID");

	put_variable(fields, "E2B_SANDBOX", "true");
	put_variable(fields, "E2B_SANDBOX_ID", sandbox->id);
	put_variable(fields, "E2B_TEMPLATE_ID", template ? template : "");
	buf_append(fields, sandbox->env.data, sandbox->env.len);
}

void command_put_label(struct buf *fields, const char *tag, const char *cwd, json_t *variables)
{
	size_t begun = put_begin(fields, TAG_LABEL), end = fields->len + AGENT_MAX_LABEL_BYTES;
	const char *name;
	json_t *value;

	put_str(fields, TAG_NAME, tag);
	if (cwd && fields->len + FIELD_HEADER_BYTES + strlen(cwd) < end)
		put_str(fields, TAG_CWD, cwd);
	json_object_foreach (variables, name, value) {
		size_t before = fields->len;

		put_variable(fields, name, json_string_value(value));
		fields->len = fields->len > end ? before : fields->len;
	}
	put_end(fields, begun);
}

static void read_command(struct fields *in, struct command *command)
{
	struct exec_result identity;

	exec_result_read_identity(&identity, in);
	*command = (struct command){identity.command, identity.pid, get_u64_or(in, TAG_PTY, 0), 0};
}

int command_start(struct hosted *sandbox, const struct buf *fields, struct agent_stream *stream,
		  struct command *command, uint64_t *exit_code, struct err *err)
{
	struct dialer dialer = hosted_dialer(sandbox);
	struct frame frame = {0};
	int rc = agent_call(&dialer, AGENT_EXEC, fields, stream, err);

	if (!rc && !(rc = agent_stream_flush(stream, err)))
		rc = agent_stream_next(stream, &frame, err);

	struct fields in = fields_of(frame.payload);

	*exit_code = frame.type == FRAME_ERROR ? get_u64_or(&in, TAG_EXIT_CODE, 0) : 0;
	if (rc)
		return rc;
	buf_free(&stream->out);
	read_command(&in, command);
	return in.bad || frame.type != AGENT_STARTED ? agent_stream_garbled(err) : 0;
}

unsigned command_failure_status(int rc)
{
	/* A pause, a rollback or the sandbox's end. The SDKs then ask for its health. */
	if (rc == -EPIPE || rc == -ECONNRESET || rc == -ECONNABORTED || rc == -ESHUTDOWN)
		return 503;
	return status_of_errno(rc);
}

int command_refuse(struct exchange *exchange, int rc, const struct err *err)
{
	return refuse(exchange, command_failure_status(rc), "%s", err->text);
}

/* False if the listing is too large. */
typedef bool listed_fn(void *context, struct fields *in, struct fields *label,
		       const struct command *command);

/* Those that are not shared, such as an image's start command, are none of the caller's. */
static int each_command(struct exchange *exchange, listed_fn *visit, void *context)
{
	struct dialer dialer = hosted_dialer(exchange->sandbox);
	SCOPED_STREAM stream = {.fd = -1};
	uint64_t asked_ns = monotonic_ns(), bytes = 0;
	struct frame frame;
	struct err err;
	int rc = agent_call(&dialer, AGENT_COMMANDS, &(struct buf){0}, &stream, &err);

	if (!rc)
		rc = agent_stream_flush(&stream, &err);
	while (!rc && !(rc = agent_stream_next(&stream, &frame, &err)) && frame.type != FRAME_OK) {
		struct fields in = fields_of(frame.payload);
		struct fields label = fields_of(
			has_field(&in, TAG_LABEL) ? get_bytes(&in, TAG_LABEL) : (struct slice){0});
		struct command command;

		read_command(&in, &command);
		command.idle_at_ns = get_u64_or(&in, TAG_ATTACHED, 0) ? 0 : asked_ns;
		bytes += FRAME_HEADER_BYTES + frame.payload.len;
		if (frame.type != AGENT_COMMAND || in.bad || bytes > MAX_LISTING_BYTES)
			rc = agent_stream_garbled(&err);
		else if (get_u64_or(&in, TAG_SHARED, 1) && !visit(context, &in, &label, &command))
			rc = err_set(&err, EMSGSIZE,
				     "the commands have too many arguments to list");
		/* A trickle of frames must not hold this thread for a client that has gone. */
		if (!rc && stream.taken == stream.in.len &&
		    exchange_wait(exchange, -1, 0, 1) == -EPIPE)
			rc = err_set(&err, EPIPE, "the client has gone");
	}
	return rc ? command_refuse(exchange, rc, &err) : 0;
}

struct search {
	const char *tag;
	uint64_t pid;
	struct command running, finished;
};

static bool note_match(void *context, struct fields *in, struct fields *label,
		       const struct command *command)
{
	struct search *search = context;
	const char *tag = get_str_or(label, TAG_NAME, NULL);

	if (search->tag ? tag && !strcmp(tag, search->tag) : command->pid == search->pid)
		*(has_field(in, TAG_OUTCOME) ? &search->finished : &search->running) = *command;
	return true;
}

int command_select(struct exchange *exchange, json_t *request, const struct member *shape,
		   enum command_search which, struct command *command)
{
	static const struct member plain[] = {{"process", MEMBER_OBJECT, true}, {0}};
	static const struct member selector_shape[] = {
		{"pid", MEMBER_COUNT, false}, {"tag", MEMBER_TEXT, false}, {0}};

	if (shape_check(exchange, request, shape ? shape : plain))
		return -ECANCELED;

	json_t *selector = json_object_get(request, "process");

	if (shape_check(exchange, selector, selector_shape))
		return -ECANCELED;
	if (json_object_size(selector) != 1)
		return refuse(exchange, 400, "'process' must have either a pid or a tag");

	struct search search = {.tag = text_member(selector, "tag"),
				.pid = count_member(selector, "pid", 0)};
	int rc = each_command(exchange, note_match, &search);

	*command =
		search.running.number || which == RUNNING_ONLY ? search.running : search.finished;
	if (rc || command->number)
		return rc;
	if (search.tag)
		return refuse(exchange, 404, "process with tag %.200s not found", search.tag);
	return refuse(exchange, 404, "process with pid %" PRIu64 " not found", search.pid);
}

struct listing {
	json_t *processes;
	size_t values;
};

static json_t *list_arguments(struct listing *listing, struct slice rest)
{
	json_t *list = json_array();

	for (struct slice value;
	     field_next_tagged(&rest, TAG_ARG, &value) && ++listing->values < MAX_LISTED_VALUES;)
		json_array_append_new(list, json_text_or_null(value_str(value)));
	return list;
}

static json_t *list_variables(struct listing *listing, struct slice rest)
{
	json_t *map = json_object();

	for (struct slice value;
	     field_next_tagged(&rest, TAG_ENV, &value) && ++listing->values < MAX_LISTED_VALUES;) {
		const char *text = value_str(value), *sign = text ? strchr(text, '=') : NULL;

		if (sign)
			json_object_setn_new(map, text, (size_t)(sign - text),
					     json_text_or_null(sign + 1));
	}
	return map;
}

static json_t *optional_text(struct fields *in, uint16_t tag)
{
	const char *text = get_str_or(in, tag, NULL);

	return text ? json_text(slice_of_str(text)) : NULL;
}

static bool list_one(void *context, struct fields *in, struct fields *label,
		     const struct command *command)
{
	struct listing *listing = context;

	if (has_field(in, TAG_OUTCOME))
		return true;

	json_t *arguments = list_arguments(listing, in->all);

	json_array_remove(arguments, 0);
	json_array_append_new(listing->processes,
			      json_pack("{s:o, s:o*, s:{s:o*, s:o, s:o, s:o*}}", "pid",
					json_count(command->pid), "tag",
					optional_text(label, TAG_NAME), "config", "cmd",
					optional_text(in, TAG_ARG), "args", arguments, "envs",
					list_variables(listing, label->all), "cwd",
					optional_text(label, TAG_CWD)));
	/* About what the members above take. */
	return (listing->values += 10) < MAX_LISTED_VALUES;
}

int command_list(struct exchange *exchange, json_t *processes)
{
	return each_command(exchange, list_one, &(struct listing){processes, 0});
}
