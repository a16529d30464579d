/* The latest output of a command that no client is attached to, as frames ready to send. */
#pragma once

#include "guest/protocol.h"

/* At least this much is kept, and at most one frame more. */
#define AGENT_BACKLOG_BYTES (256 * KIB)

/* Zero-initialise it. */
struct agent_backlog {
	struct buf frames;
	size_t first, last; /* offsets of the oldest and the newest frame */
	uint64_t dropped_out, dropped_err;
};

/* `type` is AGENT_STDOUT or AGENT_STDERR. */
void agent_backlog_add(struct agent_backlog *backlog, uint16_t type, struct slice data);
/* Takes back the output in `frames` that does not lie wholly within the first `sent` bytes. */
void agent_backlog_salvage(struct agent_backlog *backlog, struct slice frames, size_t sent);
/* Moves everything to `out`, after an AGENT_DROPPED if anything was. */
void agent_backlog_replay(struct agent_backlog *backlog, struct buf *out);
