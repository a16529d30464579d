/* What a command does, as the frames of a reply to Start or Connect. */
#pragma once

#include "vmm/client/exec.h"

void event_put_start(struct buf *out, uint64_t pid);
void event_put_keepalive(struct buf *out);
/* `stream` is "stdout", "stderr" or "pty". */
void event_put_data(struct buf *out, const char *stream, struct slice bytes);
/* Closes the reply too. */
void event_put_end(struct buf *out, const struct exec_result *result, bool has_terminal);

/* Reads an AGENT_EXIT into `result`, which the caller frees. */
MUST_CHECK int result_read(struct slice payload, struct exec_result *result, struct err *err);
/* If the command failed, appends a line for each limit or rule of the network that it ran into. */
void result_explain(struct buf *text, const struct exec_result *result);
