/* AGENT_WATCH: the changes in a directory, from inotify. */
#pragma once

#include "guest/account.h"
#include "guest/stream.h"

/* Returns once the client has gone. With `names`, which may be NULL, changes have entries. */
MUST_CHECK int agent_changes_send(struct agent_stream *stream, const char *path, bool recursive,
				  const struct agent_names *names, struct err *err);
