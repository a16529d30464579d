#include "vmm/client/call.h"

#include "vmm/base/deadline.h"

int agent_call(const struct dialer *dialer, uint16_t type, const struct buf *fields,
	       struct agent_stream *stream, struct err *err)
{
	frame_put(&stream->out, type, buf_slice(fields));
	if (fields->failed || stream->out.failed)
		return err_sys(err, ENOMEM, "cannot build the request");
	if (fields->len > AGENT_MAX_PAYLOAD)
		return err_set(err, E2BIG,
			       "the arguments and environment exceed the limit of 1 MiB");

	int fd = dialer->dial(dialer->context, err);

	if (fd < 0)
		return fd;
	stream->fd = fd;
	stream->silence_ms = max_u64(deadline_scaled_ms(AGENT_SILENCE_MS), 1);
	return 0;
}
