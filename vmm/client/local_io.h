/*
 * This process's terminal, output and signals while it stands in for a command. The standard
 * descriptors are shared with other processes, so their flags are never changed.
 */
#pragma once

#include <signal.h>
#include <sys/types.h>
#include <termios.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

/* Zero-initialise it. */
struct local_terminal {
	bool raw;
	struct termios saved;
};

/* Does nothing unless stdin is a terminal. */
void local_terminal_make_raw(struct local_terminal *terminal);
void local_terminal_restore(struct local_terminal *terminal);
/* Appends TAG_ROWS and TAG_COLUMNS, which are 0 when there is no terminal. */
void local_terminal_put_size(struct buf *fields);

/* Zero-initialise all but `fd`. */
struct local_output {
	int fd;
	enum {
		OUTPUT_UNKNOWN,
		OUTPUT_FILE,
		OUTPUT_NOWAIT,
		OUTPUT_POLLED
	} method;
};

/* Writes what fits without waiting for a reader. Returns the count, or a negative errno. */
MUST_CHECK ssize_t local_output_write(struct local_output *output, struct slice data);

struct local_signals {
	int fd; /* readable when one has come */
	sigset_t saved_mask;
};

/* Diverts SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH and SIGPIPE to a descriptor. */
MUST_CHECK int local_signals_divert(struct local_signals *signals, struct err *err);
/* The next one that has come, or 0. Passes over SIGPIPE, and those that we were told to ignore. */
int local_signals_next(struct local_signals *signals);
void local_signals_restore(struct local_signals *signals);
