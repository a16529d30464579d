#include "tools/mcp/call.h"

#include <poll.h>
#include <sys/socket.h>

#include "tools/mcp/arguments.h"

void call_run(struct call *call, tool_fn *tool)
{
	struct err err;

	if (!tool(call, &err))
		return;
	output_fail(&call->output, &err);
	if (!call->box || !box_has_ended(call->box))
		return;
	output_note(&call->output,
		    "the sandbox %s has ended, with its files, variables and checkpoints%s",
		    call->box->name,
		    strcmp(call->box->name, MAIN_BOX) ? "" : "; the next call starts a fresh one");
	if (boxes_drop(call->boxes, call->box, &err))
		err_report(&err);
}

bool call_is_abandoned(const struct call *call)
{
	return call->is_cancelled || call->wire->out < 0;
}

int call_open_box(struct call *call, struct err *err)
{
	const char *name;
	int rc = argument_text(call->arguments, "sandbox", &name, err);

	if (rc || call->box)
		return rc;
	if ((rc = boxes_open(call->boxes, name ? name : MAIN_BOX, &call->box, err)))
		return rc;
	/* A start can be long, and the client may have had second thoughts. */
	wire_poll(call->wire, -1, 0, monotonic_ns());
	return call_is_abandoned(call) ? err_sys(err, ECANCELED, "the call has ended") : 0;
}

int call_dial(struct call *call, struct agent_stream *stream, struct err *err)
{
	int rc = call_open_box(call, err);

	if (rc)
		return rc;

	struct dialer dialer = sandbox_dialer(&call->box->sandbox);

	return agent_dial(&dialer, stream, err);
}

static void send_some(struct agent_stream *stream)
{
	struct buf *out = &stream->out;
	ssize_t n = send(stream->fd, out->data, out->len, MSG_NOSIGNAL | MSG_DONTWAIT);

	if (n >= 0)
		buf_consume(out, (size_t)n);
	else if (errno != EAGAIN && errno != EINTR)
		out->len = 0; /* the result, or the reason, may still be on its way to us */
}

int call_next_frame(struct call *call, struct agent_stream *stream, uint64_t deadline,
		    bool may_abandon, struct frame *frame, struct err *err)
{
	int rc;

	if (stream->out.failed)
		return err_sys(err, ENOMEM, "cannot build the request");
	while (!(rc = agent_stream_take(stream, frame, err))) {
		if (may_abandon && call_is_abandoned(call))
			return err_sys(err, ECANCELED, "the call has ended");
		if (monotonic_ns() >= deadline)
			return err_set(err, ETIMEDOUT,
				       "the sandbox does not answer (roll it back, or drop it)");

		short events = wire_poll(call->wire, stream->fd,
					 POLLIN | (stream->out.len ? POLLOUT : 0), deadline);

		if (events & POLLOUT)
			send_some(stream);
		if ((events & ~POLLOUT) && (rc = agent_stream_fill(stream, err)))
			return rc;
	}
	return rc < 0 ? rc : 0;
}

void call_put_stream(struct agent_stream *stream, uint16_t type, struct slice bytes)
{
	for (size_t at = 0; at < bytes.len; at += AGENT_CHUNK_BYTES)
		frame_put(&stream->out, type,
			  (struct slice){bytes.data + at,
					 min_u64(bytes.len - at, AGENT_CHUNK_BYTES)});
	frame_put(&stream->out, AGENT_END, slice_of_str(""));
}
