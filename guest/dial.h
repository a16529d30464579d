/* AGENT_DIAL: joins a connection from the host to a TCP port in the guest. */
#pragma once

#include "guest/stream.h"

/* For a worker process, since it blocks until the connection has ended. */
void agent_dial_serve(struct agent_stream *stream, const struct frame *request);
