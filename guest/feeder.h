/* AGENT_INPUT: a client that gives a command input, without attaching to it. */
#pragma once

#include "guest/plumbing.h"

struct agent_feeder {
	struct agent_conn *conn;
	struct agent_plumbing *plumbing; /* NULL once the command has ended */
	struct agent_feeder *next;
	size_t written; /* of the frame in hand */
};

/* Takes over the connection. On failure the caller replies. */
MUST_CHECK int agent_feeder_start(struct agent_plumbing *plumbing, struct agent_conn *conn,
				  struct err *err);
