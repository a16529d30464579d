/* E2B's filesystem.Filesystem service. Its watches are in watches.c. */
#include "tools/serve/file_call.h"
#include "tools/serve/file_entry.h"
#include "tools/serve/reply.h"
#include "tools/serve/router.h"
#include "tools/serve/watches.h"

static const struct member any_path[] = {{"path", MEMBER_TEXT, false}, {0}};
static const struct member given_path[] = {{"path", MEMBER_TEXT, true}, {0}};

static int call_for_entry(struct exchange *exchange, const struct file_call *call, json_t **entry,
			  struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};

	return file_call_start(exchange, call, &stream, err)
		       ?: file_call_result(exchange, &stream, entry, err);
}

static int reply_entry(struct exchange *exchange, int rc, json_t *entry, const struct err *err)
{
	return rc ? refuse_file_call(exchange, rc, err)
		  : reply_json(exchange, 200, json_pack("{s:O}", "entry", entry));
}

static int stat_path(struct exchange *exchange)
{
	struct file_call call = {.type = AGENT_STAT};
	json_auto_t *entry = NULL;
	struct err err;

	if (!file_call_parse(exchange, any_path, &call))
		return -ECANCELED;

	int rc = call_for_entry(exchange, &call, &entry, &err);

	/* Nothing exists beneath a file. */
	return reply_entry(exchange, rc == -ENOTDIR ? -ENOENT : rc, entry, &err);
}

static int make_dir(struct exchange *exchange)
{
	struct file_call call = {.type = AGENT_MKDIR};
	json_auto_t *entry = NULL;
	struct err err;

	if (!file_call_parse(exchange, given_path, &call))
		return -ECANCELED;

	/* Without TAG_PARENTS at first, which would hide that it exists. */
	int rc = call_for_entry(exchange, &call, &entry, &err);

	if (entry || (rc != -ENOENT && rc != -EEXIST))
		return reply_entry(exchange, rc, entry, &err);

	bool exists = rc == -EEXIST;

	call.flag = TAG_PARENTS;
	rc = call_for_entry(exchange, &call, &entry, &err);
	if (rc == -EEXIST)
		return refuse(exchange, 400, "%s exists, and is not a directory", call.path);
	if (!rc && exists)
		return refuse(exchange, 409, "the directory %s exists already", call.path);
	return reply_entry(exchange, rc, entry, &err);
}

static int move(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"source", MEMBER_TEXT, true}, {"destination", MEMBER_TEXT, true}, {0}};
	struct file_call call = {.type = AGENT_MOVE, .flag = TAG_PARENTS};
	json_t *request = file_call_parse(exchange, shape, &call);
	json_auto_t *entry = NULL;
	struct err err;

	if (!request)
		return -ECANCELED;
	call.path = text_member(request, "source");
	call.new_path = text_member(request, "destination");

	int rc = call_for_entry(exchange, &call, &entry, &err);

	return reply_entry(exchange, rc, entry, &err);
}

static int remove_path(struct exchange *exchange)
{
	struct file_call call = {.type = AGENT_REMOVE, .flag = TAG_RECURSIVE, .is_plain = true};
	SCOPED_STREAM stream = {.fd = -1};
	struct frame frame;
	struct err err;

	if (!file_call_parse(exchange, given_path, &call))
		return -ECANCELED;

	int rc = file_call_start(exchange, &call, &stream, &err)
			 ?: file_call_expect(exchange, &stream, FRAME_OK, &frame, &err);

	return rc && rc != -ENOENT ? refuse_file_call(exchange, rc, &err)
				   : reply_json(exchange, 200, json_object());
}

static int convert_listing(struct file_relay *relay, const struct frame *frame, struct buf *out,
			   struct err *err)
{
	if (frame->type == FRAME_OK) {
		buf_printf(out, "]}");
		return 0;
	}

	json_t *entry = frame->type == AGENT_ENTRY ? file_entry_json(frame->payload) : NULL;

	if (!entry)
		return agent_stream_garbled(err);
	if (relay->count++)
		buf_printf(out, ",");
	append_json(out, entry);
	return 1;
}

static int list_dir(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"path", MEMBER_TEXT, false}, {"depth", MEMBER_COUNT, false}, {0}};
	struct file_call call = {.type = AGENT_LIST};
	json_t *request = file_call_parse(exchange, shape, &call);

	call.depth = count_member(request, "depth", 0);

	struct file_relay *relay = request ? file_relay_start(exchange, &call) : NULL;

	if (!relay)
		return -ECANCELED;
	relay->convert = convert_listing;
	buf_printf(&relay->ahead, "{\"entries\":[");
	return file_relay_reply(exchange, "application/json", LENGTH_UNKNOWN);
}

#define METHOD(name, handler, spelling)                                                            \
	{                                                                                          \
		"POST", "/filesystem.Filesystem/" name, .handle = (handler),                       \
							.credential = NEEDS_ACCESS_TOKEN,          \
							.dialect = (spelling)                      \
	}

const struct route filesystem_routes[] = {
	METHOD("Stat", stat_path, DIALECT_RPC),
	METHOD("MakeDir", make_dir, DIALECT_RPC),
	METHOD("Move", move, DIALECT_RPC),
	METHOD("ListDir", list_dir, DIALECT_RPC),
	METHOD("Remove", remove_path, DIALECT_RPC),
	METHOD("WatchDir", watch_stream, DIALECT_RPC_STREAM),
	METHOD("CreateWatcher", watcher_create, DIALECT_RPC),
	METHOD("GetWatcherEvents", watcher_poll, DIALECT_RPC),
	METHOD("RemoveWatcher", watcher_remove, DIALECT_RPC),
	{0},
};
