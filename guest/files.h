/* File requests. Each runs in a process of its own, which may block and changes its identity. */
#pragma once

#include "guest/server.h"
#include "guest/stream.h"

/* Serves one checked request, up to and including its last frame. */
void agent_files_serve(const struct agent_config *config, const struct agent_defaults *defaults,
		       struct agent_stream *stream, const struct frame *request);
