/* A reply that is what a vmm command prints, passed on as fast as the client reads it. */
#pragma once

#include "tools/serve/program.h"

/* Each is a process, with memory of its own. */
#define MAX_PRINTOUTS_PER_KEY 8

/*
 * Starts the command, which is killed when the exchange ends. Returns once it has printed
 * something or has ended, which must be by `deadline`. Takes the exchange's `state`.
 */
MUST_CHECK int printout_start(struct exchange *exchange, const struct word_list *arguments,
			      uint64_t deadline, struct err *err);

/* Appends what is to be sent for one line, which comes with its newline. */
typedef void line_fn(const struct server *server, struct slice line, struct buf *out);
/* `convert` may be NULL. If the command fails after all, the reply is cut off. */
int printout_reply(struct exchange *exchange, const char *type, line_fn *convert);
