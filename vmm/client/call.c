#include "vmm/client/call.h"

#include "vmm/base/deadline.h"

int agent_put_request(struct buf *out, uint16_t type, const struct buf *fields, struct err *err)
{
	frame_put(out, type, buf_slice(fields));
	if (fields->failed || out->failed)
		return err_sys(err, ENOMEM, "cannot build the request");
	if (fields->len > AGENT_MAX_PAYLOAD)
		return err_set(err, E2BIG,
			       "the arguments and environment exceed the limit of 1 MiB");
	return 0;
}

int agent_dial(const struct dialer *dialer, struct agent_stream *stream, struct err *err)
{
	int fd = dialer->dial(dialer->context, err);

	if (fd < 0)
		return fd;
	stream->fd = fd;
	stream->silence_ms = max_u64(deadline_scaled_ms(AGENT_SILENCE_MS), 1);
	return 0;
}

int agent_call(const struct dialer *dialer, uint16_t type, const struct buf *fields,
	       struct agent_stream *stream, struct err *err)
{
	int rc = agent_put_request(&stream->out, type, fields, err);

	return rc ? rc : agent_dial(dialer, stream, err);
}
