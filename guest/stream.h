/* Blocking, buffered frames on a socket: for the agent's file workers, and for the host. */
#pragma once

#include "guest/protocol.h"

struct agent_stream {
	int fd;
	uint64_t silence_ms; /* how long one wait for the peer may last; 0: for ever */
	struct buf out;      /* append whole frames here */
	struct buf in;
	size_t taken;
	bool serves_peer;  /* our work has no point once the peer has gone */
	bool peer_listens; /* it speaks only to refuse, so stop sending as soon as it does */
};

/* Closes the socket too. */
void agent_stream_close(struct agent_stream *stream);

MUST_CHECK int agent_stream_flush(struct agent_stream *stream, struct err *err);
/* Flushes only once a chunk's worth has gathered. */
MUST_CHECK int agent_stream_pace(struct agent_stream *stream, struct err *err);

/* The payload is valid until the next call. A FRAME_ERROR becomes an error. */
MUST_CHECK int agent_stream_next(struct agent_stream *stream, struct frame *frame, struct err *err);
/* Flushes, then waits for FRAME_OK. */
MUST_CHECK int agent_stream_expect_ok(struct agent_stream *stream, struct frame *frame,
				      struct err *err);

/*
 * The two halves of agent_stream_next, for callers that poll. `fill` reads what has arrived;
 * `take` returns 1 with any frame, FRAME_ERROR included, or 0 if no whole one has come.
 */
MUST_CHECK int agent_stream_fill(struct agent_stream *stream, struct err *err);
MUST_CHECK int agent_stream_take(struct agent_stream *stream, struct frame *frame, struct err *err);

/* Each sets the message for a peer that misbehaves, and returns a negative errno. */
int agent_stream_silent(struct err *err);
int agent_stream_garbled(struct err *err);

/* Tells a close from a half-close, which poll cannot do on vsock. */
bool agent_peer_gone(int socket);
