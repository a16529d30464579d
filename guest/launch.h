/*
 * The agent's side of starting a process.
 *
 * After a restore, each page that is touched costs a fault on the host, and a fork, a cgroup and
 * four pipes touch many. So they are made ahead: a spare child waits in its cgroup, and a request
 * that needs no terminal only has to be written to it.
 */
#pragma once

#include "guest/cgroup.h"
#include "guest/events.h"
#include "guest/program.h"

/* The descriptors are the agent's ends, non-blocking, and -1 where there is none. */
struct agent_process {
	pid_t pid;
	struct agent_cgroup cgroup;
	int in, out, err;
	int status;   /* see struct agent_program_fds */
	int terminal; /* the slave side; held so that the master sees no hang-up too early */
};

struct agent_launcher {
	struct agent_events *events;
	struct agent_cgroups *cgroups;
	struct agent_program_setup setup;
	struct agent_process spare;
	struct agent_child spare_child; /* its pid is 0 when there is no spare */
	uint64_t spare_born;
	struct buf environment; /* TAG_ENV fields that go before those of every request */
};

/* Makes a spare if there is none. A failure only makes the next launch slower. */
void agent_launcher_prepare(struct agent_launcher *launcher);

void agent_launcher_drop_spare(struct agent_launcher *launcher);

/* Sets the process limit; 0 lifts it. Under a limit there is no spare, as it would take a slot. */
MUST_CHECK int agent_launcher_limit(struct agent_launcher *launcher, uint64_t pids_max,
				    struct err *err);

/* Never waits. `request` is a checked AGENT_EXEC. The caller owns all of `process`. */
MUST_CHECK int agent_launch(struct agent_launcher *launcher, struct slice request,
			    struct agent_process *process, struct err *err);

/* Applies the TAG_ROWS and TAG_COLUMNS of a checked request. */
int agent_terminal_resize(int master, struct fields *request);
