#include "vmm/monitor/state.h"

static void send_bytes(uint16_t type, struct slice payload)
{
	ignore_failure(frame_send(MONITOR_CHANNEL_FD, type, payload, 0));
}

void monitor_send_error(int code, const struct err *err)
{
	SCOPED_BUF out = {0};

	put_u64(&out, ERROR_CODE, (uint64_t)-err_code(code));
	put_str(&out, ERROR_MESSAGE, err->text);
	send_bytes(FRAME_ERROR, buf_slice(&out));
}

void monitor_send(uint16_t type, const struct buf *payload)
{
	/* A cut record could pass for a whole one; an empty one cannot. */
	send_bytes(type, payload->failed ? slice_of_str("") : buf_slice(payload));
}
