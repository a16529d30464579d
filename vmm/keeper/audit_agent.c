/* Turning requests to the agent, and their results, into events. */
#include "guest/protocol.h"
#include "vmm/keeper/audit.h"

/* Of the text in one event. What is past it is counted. */
#define MAX_TEXT_BYTES (32 * KIB)
#define MAX_MESSAGE_BYTES 512

enum shown_as {
	AS_TEXT,
	AS_LIST,
	AS_NAMES, /* the part of each before its "=" */
	AS_COUNT,
	AS_FLAG,
};

static const struct shown_field {
	uint16_t tag;
	enum shown_as kind;
	const char *key;
} shown_fields[] = {
	{TAG_ARG, AS_LIST, "argv"},
	{TAG_ENV, AS_NAMES, "env"},
	{TAG_CWD, AS_TEXT, "cwd"},
	{TAG_USER, AS_TEXT, "user"},
	{TAG_TIMEOUT_MS, AS_COUNT, "timeout_ms"},
	{TAG_PTY, AS_FLAG, "tty"},
	{TAG_DETACH, AS_FLAG, "detach"},
	{TAG_NO_NET, AS_FLAG, "no_net"},
	{TAG_WRITABLE, AS_LIST, "writable"},
	{TAG_COMMAND, AS_COUNT, "command"},
	{TAG_SIGNAL, AS_COUNT, "signal"},
	{TAG_PATH, AS_TEXT, "path"},
	{TAG_NEW_PATH, AS_TEXT, "new_path"},
	{TAG_NAME, AS_TEXT, "name"},
	{TAG_RECURSIVE, AS_FLAG, "recursive"},
	{TAG_PRIVILEGED, AS_FLAG, "privileged"},
	{TAG_SUDO, AS_FLAG, "sudo"},
	{TAG_FROM_HOME, AS_FLAG, "from_home"},
	{TAG_ATTRIBUTE, AS_NAMES, "attributes"},
};

/* NULL for the requests that neither change the guest nor take data out of its files. */
static const char *event_for(uint16_t request)
{
	switch (request) {
	case AGENT_EXEC:
		return "exec";
	case AGENT_ATTACH:
		return "attach";
	case AGENT_INPUT:
		return "input";
	case AGENT_SIGNAL:
		return "signal";
	case AGENT_QUIESCE:
		return "quiesce";
	case AGENT_READ:
		return "read";
	case AGENT_WRITE:
		return "write";
	case AGENT_MKDIR:
		return "mkdir";
	case AGENT_MOVE:
		return "move";
	case AGENT_REMOVE:
		return "remove";
	case AGENT_WATCH:
		return "watch";
	case AGENT_GET_TREE:
		return "copy_out";
	case AGENT_PUT_TREE:
		return "copy_in";
	default:
		return NULL;
	}
}

struct description {
	struct buf members;
	/* Lists have room of their own, so they cannot crowd out a user. */
	uint64_t list_room, cut_bytes;
};

/* What is shown of a value, which may take up `room`. */
static struct slice shown_part(struct description *out, enum shown_as kind, struct slice text,
			       uint64_t room)
{
	const uint8_t *equals = kind == AS_NAMES ? memchr(text.data, '=', text.len) : NULL;
	size_t len = equals ? (size_t)(equals - text.data)
			    : text.len - (text.len && !text.data[text.len - 1]);
	size_t kept = min_u64(len, room);

	out->cut_bytes += len - kept + !room;
	return (struct slice){text.data, kept};
}

static void describe_list(struct description *out, const struct shown_field *shown,
			  struct slice rest)
{
	bool opened = false;

	for (struct slice value; field_next_tagged(&rest, shown->tag, &value);) {
		struct slice text = shown_part(out, shown->kind, value, out->list_room);

		if (!out->list_room)
			continue;
		if (!opened)
			member_raw(&out->members, shown->key, "[");
		opened = true;
		member_text(&out->members, NULL, text);
		out->list_room -= min_u64(out->list_room, text.len + 1);
	}
	if (opened)
		member_close(&out->members, ']');
}

/* Of a single field given twice, the first counts, here as in the agent. */
static void describe_field(struct description *out, const struct shown_field *shown,
			   struct slice request)
{
	struct slice rest = request, value;

	if (!field_next_tagged(&rest, shown->tag, &value))
		return;

	uint64_t number = value.len == 8 ? load_le64(value.data) : 0;

	if (shown->kind == AS_COUNT)
		member_count(&out->members, shown->key, number);
	else if (shown->kind == AS_FLAG)
		member_flag(&out->members, shown->key, number);
	else if (shown->kind == AS_TEXT)
		member_text(&out->members, shown->key, shown_part(out, AS_TEXT, value, PATH_MAX));
	else
		describe_list(out, shown, request);
}

static const char *outcome_of(const struct link *link, const struct frame *last, struct fields *in)
{
	static const char *const outcomes[] = {"exited", "signalled", "timed-out", "out-of-memory"};

	if (!last)
		return "disconnected";
	if (last->type == AGENT_EXIT)
		return outcomes[get_u64_max(in, TAG_OUTCOME, ARRAY_LEN(outcomes) - 1)];
	return last->type == FRAME_ERROR ? "failed" : link->tally.command ? "detached" : "done";
}

static void describe_exit(struct audit *audit, const struct link *link, struct fields *in,
			  struct buf *result)
{
	uint64_t outcome = get_u64_max(in, TAG_OUTCOME, OUTCOME_OUT_OF_MEMORY);
	const uint64_t overruns[OVERRUN_COUNT] = {
		[COUNTER_TIME] = outcome == OUTCOME_TIMED_OUT,
		[COUNTER_MEMORY] = get_u64_or(in, TAG_OOM_KILLS, outcome == OUTCOME_OUT_OF_MEMORY),
		[COUNTER_PIDS] = get_u64_or(in, TAG_FORKS_REFUSED, 0),
		[COUNTER_DISK_SIZE] = get_u64_or(in, TAG_DISK_FULL, 0) != 0,
	};

	if (outcome == OUTCOME_EXITED)
		member_count(result, "exit_code", get_u64_or(in, TAG_EXIT_CODE, 0));
	else
		member_raw(result, "exit_code", "null");
	member_count_or_null(result, "signal", get_u64_or(in, TAG_SIGNAL, 0));
	member_count(result, "wall_us", get_u64_or(in, TAG_WALL_US, 0));
	member_count(result, "cpu_us", get_u64_or(in, TAG_CPU_US, 0));
	member_count(result, "peak_memory_bytes", get_u64_or(in, TAG_PEAK_BYTES, 0));
	for (int limit = 0; limit < OVERRUN_COUNT; limit++)
		if (overruns[limit])
			audit_overrun(
				audit, limit, overruns[limit],
				json_pack("{s:o}", "request", json_count(link->tally.request)));
}

static void log_result(void *context, struct link *link, const struct frame *last)
{
	const struct tally *tally = &link->tally;
	struct fields in = fields_of(last ? last->payload : slice_of_str(""));
	SCOPED_BUF result = {0};

	member_count(&result, "request", tally->request);
	member_text_or_null(&result, "outcome", outcome_of(link, last, &in));
	member_count(&result, "bytes_in", tally->bytes_in);
	member_count(&result, "bytes_out", tally->bytes_out);
	if (tally->command)
		member_count(&result, "command", tally->command);
	if (tally->entries)
		member_count(&result, "entries", tally->entries);
	if (last && last->type == FRAME_ERROR) {
		struct slice message = slice_of_str(get_str(&in, ERROR_MESSAGE));

		message.len = min_u64(message.len, MAX_MESSAGE_BYTES);
		member_text(&result, "error", message);
		/* A command that the process limit kept from starting has no AGENT_EXIT. */
		if (get_u64(&in, ERROR_CODE) == EAGAIN && !tally->command)
			audit_overrun(context, COUNTER_PIDS, 1,
				      json_pack("{s:o}", "request", json_count(tally->request)));
	} else if (last && last->type == AGENT_EXIT) {
		describe_exit(context, link, &in, &result);
	}
	audit_members(context, "result", &result);
}

static const char *default_user(const struct audit *audit)
{
	struct fields config = {0};

	if (audit->image_config)
		config.all = buf_slice(audit->image_config);
	return get_str_or(&config, CONFIG_USER, "user");
}

void audit_request(struct audit *audit, struct link *link)
{
	struct frame request = link_request(link);
	const char *event = event_for(request.type);

	if (!event || !audit->enabled)
		return;
	link->tally.request = ++audit->counters->value[COUNTER_REQUESTS];
	audit->counters->value[COUNTER_COMMANDS] += request.type == AGENT_EXEC;
	link->on_result = log_result;
	link->context = audit;

	struct description out = {.list_room = MAX_TEXT_BYTES};

	member_count(&out.members, "request", link->tally.request);
	for (size_t i = 0; i < ARRAY_LEN(shown_fields); i++)
		describe_field(&out, &shown_fields[i], request.payload);
	if (request.type != AGENT_ATTACH && request.type != AGENT_SIGNAL &&
	    request.type != AGENT_INPUT &&
	    !has_field(&(struct fields){request.payload, false}, TAG_USER))
		member_text_or_null(&out.members, "user", default_user(audit));
	if (out.cut_bytes)
		member_count(&out.members, "cut_bytes", out.cut_bytes);
	audit_members(audit, event, &out.members);
	buf_free(&out.members);
}
