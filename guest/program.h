/*
 * The child's side of a launch: from just after the fork to execve. Everything that may wait for
 * the disk happens here, so that the agent never does.
 */
#pragma once

#include "guest/defaults.h"

/* The most that a waiting child is sent: a new pipe is sure to take this much in one write. */
#define AGENT_SPARE_REQUEST_BYTES (8 * KIB)

/* See struct agent_config. */
struct agent_program_setup {
	const char *etc;
	int (*confine)(struct fields *request, struct err *err);
	const struct agent_defaults *defaults;
};

struct agent_program_fds {
	int in, out, err; /* on a terminal, all three are its slave side */
	int status;       /* closes at execve; otherwise receives one FRAME_ERROR */
};

/* Runs what the checked AGENT_EXEC `request` asks for. */
_Noreturn void agent_program_run(const struct agent_program_setup *setup,
				 struct agent_program_fds fds, struct slice request);
/* The same, but does what it can first, and then waits for the request on fds.in. */
_Noreturn void agent_program_await(const struct agent_program_setup *setup,
				   struct agent_program_fds fds);

/* Takes now the copy-on-write faults that a fork has left on the pages in constant use. */
void agent_unshare_hot_pages(void);
