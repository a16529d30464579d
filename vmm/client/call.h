/* Starting a request to an agent. */
#pragma once

#include "guest/stream.h"
#include "vmm/client/dialer.h"

/* A stream that is closed when it goes out of scope. Initialise it with {.fd = -1}. */
#define SCOPED_STREAM __attribute__((cleanup(agent_stream_close))) struct agent_stream

/* Connects, and queues the request in stream->out without sending it. */
MUST_CHECK int agent_call(const struct dialer *dialer, uint16_t type, const struct buf *fields,
			  struct agent_stream *stream, struct err *err);
/* The two halves of that. */
MUST_CHECK int agent_put_request(struct buf *out, uint16_t type, const struct buf *fields,
				 struct err *err);
MUST_CHECK int agent_dial(const struct dialer *dialer, struct agent_stream *stream,
			  struct err *err);
