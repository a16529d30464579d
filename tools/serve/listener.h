/*
 * The replies to Start and Connect. The agent gives a command's output to one connection, so all
 * who listen to it share a feed, which the thread of any of them reads for the others too.
 *
 * The slowest listener holds the command back, and nothing is lost. One that keeps another waiting
 * for long is cut off. When the last has left, the connection is closed, and the command runs on.
 */
#pragma once

#include "tools/serve/commands.h"

/*
 * Sets the reply, which lasts until `deadline` (0: for ever). It takes over `started`, the
 * connection that has just started the command; with NULL, it joins a feed or attaches.
 */
MUST_CHECK int listener_reply(struct exchange *exchange, const struct command *command,
			      struct agent_stream *started, uint64_t deadline);
