/* One call of a tool, from its checked arguments to its output. */
#pragma once

#include "tools/mcp/boxes.h"
#include "tools/mcp/output.h"
#include "tools/mcp/wire.h"
#include "vmm/client/call.h"

struct call {
	struct wire *wire;
	struct boxes *boxes;
	json_t *arguments;
	struct box *box; /* set by call_open_box */
	struct output output;
	bool is_cancelled;
};

/* A failure is added to the output, after whatever the tool has put there. */
typedef int tool_fn(struct call *call, struct err *err);

void call_run(struct call *call, tool_fn *tool);
/* Whether nobody waits for its result any more. */
bool call_is_abandoned(const struct call *call);

/* Finds or starts the sandbox that the arguments name. */
MUST_CHECK int call_open_box(struct call *call, struct err *err);
/* That, and then connects to its agent. */
MUST_CHECK int call_dial(struct call *call, struct agent_stream *stream, struct err *err);

/*
 * Sends what is queued, and returns the next frame, FRAME_ERROR included. The client is served
 * meanwhile. With `may_abandon`, it gives -ECANCELED if the call is abandoned.
 */
MUST_CHECK int call_next_frame(struct call *call, struct agent_stream *stream, uint64_t deadline,
			       bool may_abandon, struct frame *frame, struct err *err);
/* Queues `bytes` as raw frames of this type, and then AGENT_END. */
void call_put_stream(struct agent_stream *stream, uint16_t type, struct slice bytes);
