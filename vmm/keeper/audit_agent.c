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
};

/* NULL for the requests that neither change the guest nor take data out of its files. */
static const char *event_for(uint16_t request)
{
	switch (request) {
	case AGENT_EXEC:
		return "exec";
	case AGENT_ATTACH:
		return "attach";
	case AGENT_SIGNAL:
		return "signal";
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
	case AGENT_GET_TREE:
		return "copy_out";
	case AGENT_PUT_TREE:
		return "copy_in";
	default:
		return NULL;
	}
}

struct description {
	json_t *object;
	uint64_t room[2],
		cut_bytes; /* lists have room of their own, so they cannot crowd out a user */
};

static void describe_text(struct description *out, const struct shown_field *shown,
			  struct slice text)
{
	uint64_t *room = &out->room[shown->kind != AS_TEXT];
	const uint8_t *equals = shown->kind == AS_NAMES ? memchr(text.data, '=', text.len) : NULL;
	size_t len = equals ? (size_t)(equals - text.data)
			    : text.len - (text.len && !text.data[text.len - 1]);
	size_t kept = min_u64(len, shown->kind == AS_TEXT ? PATH_MAX : *room);

	out->cut_bytes += len - kept + !*room;
	if (!*room)
		return;
	*room -= min_u64(*room, kept + 1);

	json_t *value = json_text((struct slice){text.data, kept});

	if (shown->kind == AS_TEXT) {
		json_object_set_new(out->object, shown->key, value);
		return;
	}
	if (!json_object_get(out->object, shown->key))
		json_object_set_new(out->object, shown->key, json_array());
	json_array_append_new(json_object_get(out->object, shown->key), value);
}

static void describe_field(struct description *out, const struct field *field)
{
	uint64_t number = field->value.len == 8 ? load_le64(field->value.data) : 0;

	for (const struct shown_field *shown = shown_fields;
	     shown < shown_fields + ARRAY_LEN(shown_fields); shown++) {
		bool repeats = shown->kind == AS_LIST || shown->kind == AS_NAMES;

		/* Of a single field given twice, the first counts, here as in the agent. */
		if (shown->tag != field->tag ||
		    (!repeats && json_object_get(out->object, shown->key)))
			continue;
		if (shown->kind == AS_COUNT || shown->kind == AS_FLAG)
			json_object_set_new(out->object, shown->key,
					    shown->kind == AS_COUNT ? json_count(number)
								    : json_boolean(number));
		else
			describe_text(out, shown, field->value);
	}
}

static void describe_exit(struct audit *audit, const struct link *link, struct fields *in,
			  json_t *result)
{
	static const char *const outcomes[] = {"exited", "signalled", "timed-out", "out-of-memory"};
	uint64_t outcome = get_u64_max(in, TAG_OUTCOME, ARRAY_LEN(outcomes) - 1);
	const uint64_t overruns[OVERRUN_COUNT] = {
		[COUNTER_TIME] = outcome == OUTCOME_TIMED_OUT,
		[COUNTER_MEMORY] = get_u64_or(in, TAG_OOM_KILLS, outcome == OUTCOME_OUT_OF_MEMORY),
		[COUNTER_PIDS] = get_u64_or(in, TAG_FORKS_REFUSED, 0),
		[COUNTER_DISK_SIZE] = get_u64_or(in, TAG_DISK_FULL, 0) != 0,
	};

	json_object_update_new(
		result,
		json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", "outcome", outcomes[outcome],
			  "exit_code",
			  outcome == OUTCOME_EXITED ? json_count(get_u64_or(in, TAG_EXIT_CODE, 0))
						    : json_null(),
			  "signal", json_count_or_null(get_u64_or(in, TAG_SIGNAL, 0)), "wall_us",
			  json_count(get_u64_or(in, TAG_WALL_US, 0)), "cpu_us",
			  json_count(get_u64_or(in, TAG_CPU_US, 0)), "peak_memory_bytes",
			  json_count(get_u64_or(in, TAG_PEAK_BYTES, 0))));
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
	json_t *result = json_pack(
		"{s:o, s:s, s:o, s:o}", "request", json_count(tally->request), "outcome",
		!last                       ? "disconnected"
		: last->type == FRAME_ERROR ? "failed"
		: tally->command            ? "detached"
					    : "done",
		"bytes_in", json_count(tally->bytes_in), "bytes_out", json_count(tally->bytes_out));

	if (tally->command)
		json_object_set_new(result, "command", json_count(tally->command));
	if (tally->entries)
		json_object_set_new(result, "entries", json_count(tally->entries));
	if (last && last->type == FRAME_ERROR) {
		struct slice message = slice_of_str(get_str(&in, ERROR_MESSAGE));

		message.len = min_u64(message.len, MAX_MESSAGE_BYTES);
		json_object_set_new(result, "error", json_text(message));
		/* A command that the process limit kept from starting has no AGENT_EXIT. */
		if (get_u64(&in, ERROR_CODE) == EAGAIN && !tally->command)
			audit_overrun(context, COUNTER_PIDS, 1,
				      json_pack("{s:o}", "request", json_count(tally->request)));
	} else if (last && last->type == AGENT_EXIT) {
		describe_exit(context, link, &in, result);
	}
	audit_event(context, "result", result);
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

	struct description out = {json_pack("{s:o}", "request", json_count(link->tally.request)),
				  {MAX_TEXT_BYTES, MAX_TEXT_BYTES},
				  0};

	for (struct field field; field_next(&request.payload, &field);)
		describe_field(&out, &field);
	if (request.type != AGENT_ATTACH && request.type != AGENT_SIGNAL &&
	    !json_object_get(out.object, "user"))
		json_object_set_new(out.object, "user", json_string("user"));
	if (out.cut_bytes)
		json_object_set_new(out.object, "cut_bytes", json_count(out.cut_bytes));
	audit_event(audit, event, out.object);
}
