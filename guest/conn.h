/*
 * A client's connection, as the event loop sees it.
 *
 * No call here does I/O or calls back. Each only marks the connection, which is served once the
 * events in hand are done. So owners are never re-entered, and frames that arise together leave
 * in one packet.
 */
#pragma once

#include "guest/events.h"
#include "guest/protocol.h"

struct agent_conn;

/* Only `frame` is required. */
struct agent_conn_ops {
	/* False means "not now": it is offered again after agent_conn_serve_soon. */
	bool (*frame)(struct agent_conn *conn, const struct frame *frame);
	/* The client has half-closed and all of its frames were taken. May be repeated. */
	void (*input_ended)(struct agent_conn *conn);
	/* After each attempt to send. */
	void (*served)(struct agent_conn *conn);
	/* The client has gone, and the connection is about to be freed. */
	void (*lost)(struct agent_conn *conn);
};

struct agent_conn {
	const struct agent_conn_ops *ops;
	void *owner;
	struct buf in;
	size_t taken;   /* the frames before this offset are done with */
	struct buf out; /* whole frames; emptied when all have gone */
	size_t sent;
	bool expects_input; /* closing first could make a relay drop our last frames */

	struct agent_events *events;
	struct agent_watch watch;
	struct agent_timer service;
	bool paused, input_ended, finishing, dropped;
};

/* Takes over the non-blocking socket `fd`. The connection frees itself. */
void agent_conn_open(struct agent_events *events, int fd, const struct agent_conn_ops *ops,
		     void *owner);
/* Call it after adding to `out`. */
void agent_conn_serve_soon(struct agent_conn *conn);

/* After each of these, the owner hears no more and must forget the connection. */
void agent_conn_finish(struct agent_conn *conn); /* sends what is left, then closes */
void agent_conn_fail(struct agent_conn *conn, int code, const char *message);
void agent_conn_drop(struct agent_conn *conn);
