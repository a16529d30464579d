#include "tools/serve/file_call.h"

#include <poll.h>
#include <stdlib.h>

#include "tools/serve/file_entry.h"
#include "tools/serve/lifecycle.h"
#include "vmm/base/deadline.h"

#define READ_AHEAD_BYTES (64 * KIB)
/* How the agent's message for an unknown user or group begins. */
#define NO_SUCH_ACCOUNT "the sandbox has no "

json_t *file_call_parse(struct exchange *exchange, const struct member *shape,
			struct file_call *call)
{
	json_t *request = rpc_request(exchange);

	if (!request || shape_check(exchange, request, shape) || rpc_user(exchange, call->user))
		return NULL;
	call->path = text_member(request, "path") ?: "";
	return request;
}

static void put_path(struct buf *fields, uint16_t tag, const char *path)
{
	if (path && path[0] == '~' && (!path[1] || path[1] == '/'))
		path += 1 + strspn(path + 1, "/");
	put_str(fields, tag, path && !*path ? "." : path);
}

int file_call_start(struct exchange *exchange, const struct file_call *call,
		    struct agent_stream *stream, struct err *err)
{
	struct dialer dialer = hosted_dialer(exchange->sandbox);
	SCOPED_BUF fields = {0};

	if (strlen(call->path) >= PATH_MAX || strlen(call->new_path ?: "") >= PATH_MAX)
		return err_set(err, ENAMETOOLONG, "a path may have at most %d bytes", PATH_MAX - 1);
	put_path(&fields, TAG_PATH, call->path);
	put_path(&fields, TAG_NEW_PATH, call->new_path);
	put_str(&fields, TAG_USER, *call->user ? call->user : NULL);
	put_u64(&fields, TAG_FROM_HOME, 1);
	/* E2B's daemon is root, and its users count on writing anywhere. */
	put_u64(&fields, TAG_SUDO, 1);
	if (!call->is_plain)
		put_u64(&fields, TAG_DETAILS, 1);
	if (call->flag)
		put_u64(&fields, call->flag, 1);
	if (call->depth)
		put_u64(&fields, TAG_DEPTH, call->depth);
	buf_append(&fields, call->attributes.data, call->attributes.len);
	return agent_call(&dialer, call->type, &fields, stream, err);
}

int file_call_next(struct exchange *exchange, struct agent_stream *stream, struct frame *frame,
		   struct err *err)
{
	uint64_t deadline = deadline_after_ms(AGENT_SILENCE_MS);
	int rc = agent_stream_flush(stream, err);

	if (rc)
		return rc;
	while (!(rc = agent_stream_take(stream, frame, err))) {
		rc = exchange_wait(exchange, stream->fd, POLLIN, deadline);
		if (rc == -ETIMEDOUT)
			return err_code(agent_stream_silent(err));
		if (rc < 0)
			return err_set(err, ECANCELED, "the client has gone");
		if ((rc = agent_stream_fill(stream, err)))
			return rc;
	}
	if (rc < 0)
		return rc;
	return frame->type == FRAME_ERROR ? frame_error(frame, err) : 0;
}

int file_call_expect(struct exchange *exchange, struct agent_stream *stream, uint16_t type,
		     struct frame *frame, struct err *err)
{
	int rc = file_call_next(exchange, stream, frame, err);

	return rc || frame->type == type ? rc : agent_stream_garbled(err);
}

int file_call_result(struct exchange *exchange, struct agent_stream *stream, json_t **entry,
		     struct err *err)
{
	struct frame frame;
	int rc = file_call_expect(exchange, stream, AGENT_ENTRY, &frame, err);

	if (rc)
		return rc;
	if (!(*entry = file_entry_json(frame.payload)))
		return agent_stream_garbled(err);
	return file_call_expect(exchange, stream, FRAME_OK, &frame, err);
}

unsigned file_call_status(int rc, const struct err *err)
{
	if (rc == -EINVAL && !strncmp(err->text, NO_SUCH_ACCOUNT, strlen(NO_SUCH_ACCOUNT)))
		return 401;
	if (rc == -ECANCELED)
		return 400;
	if (rc == -EOVERFLOW || rc == -EMFILE)
		return 429;
	return rc == -EPIPE || rc == -ECONNRESET ? 503 : status_of_errno(rc);
}

static void release_relay(struct exchange *exchange)
{
	struct file_relay *relay = exchange->state;

	agent_stream_close(&relay->stream);
	buf_free(&relay->ahead);
	free(relay);
}

struct file_relay *file_relay_start(struct exchange *exchange, const struct file_call *call)
{
	struct file_relay *relay = malloc(sizeof(*relay));
	struct err err;

	if (!relay) {
		refusal_format(exchange, 503, "the server is out of memory");
		return NULL;
	}
	*relay = (struct file_relay){.stream.fd = -1};
	exchange->state = relay;
	exchange->release = release_relay;

	int rc = file_call_start(exchange, call, &relay->stream, &err);

	if (rc)
		ignore_failure(refuse_file_call(exchange, rc, &err));
	return rc ? NULL : relay;
}

static int relay_some(struct exchange *exchange, struct buf *out, struct err *err)
{
	struct file_relay *relay = exchange->state;
	struct frame frame;
	int rc = 1;

	while (rc > 0 && out->len < READ_AHEAD_BYTES && !out->failed)
		rc = file_call_next(exchange, &relay->stream, &frame, err)
			     ?: relay->convert(relay, &frame, out, err);
	return out->failed ? err_sys(err, ENOMEM, "cannot build the reply") : rc;
}

static int produce_relayed(struct exchange *exchange, struct buf *out)
{
	struct file_relay *relay = exchange->state;
	struct err ignored;

	if (!relay->ahead.len)
		return relay_some(exchange, out, &ignored);
	buf_free(out);
	*out = relay->ahead;
	relay->ahead = (struct buf){0};
	return 1;
}

int file_relay_reply(struct exchange *exchange, const char *type, uint64_t length)
{
	struct file_relay *relay = exchange->state;
	struct err err;
	int rc = relay_some(exchange, &relay->ahead, &err);

	if (rc < 0)
		return refuse_file_call(exchange, rc, &err);
	if (!rc)
		return reply_bytes(exchange, 200, type, buf_slice(&relay->ahead));
	/* The files of /proc claim to be empty. */
	return reply_stream(exchange, 200, type,
			    length < relay->ahead.len ? LENGTH_UNKNOWN : length, produce_relayed);
}
