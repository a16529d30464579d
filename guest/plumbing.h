/* The agent's ends of a command's stdin, stdout and stderr. */
#pragma once

#include "guest/backlog.h"
#include "guest/conn.h"
#include "guest/launch.h"

struct agent_output {
	struct agent_watch watch;
	struct agent_plumbing *plumbing;
	uint16_t type;
	size_t read_size;
};

struct agent_plumbing {
	struct agent_events *events;
	struct agent_conn *conn; /* the attached client; without one, output goes to the backlog */
	struct agent_feeder *feeders;
	struct agent_backlog backlog;
	struct agent_output outputs[2];
	struct agent_watch input;
	size_t input_written; /* how much of the frame in hand has gone to the command */
	int terminal;         /* the slave side, or -1 */
	bool mid_line;        /* the last byte typed was not a newline */
};

/* Takes the process's streams. Nothing is read before agent_plumbing_regulate. */
void agent_plumbing_init(struct agent_plumbing *plumbing, struct agent_events *events,
			 struct agent_process *process);
/* Reads output only while the client keeps up. Call it whenever that may have changed. */
int agent_plumbing_regulate(struct agent_plumbing *plumbing);
/* Forgets the client, and keeps the output that it has not been sent. */
void agent_plumbing_detach(struct agent_plumbing *plumbing);

/* False if the command is not ready for all of `data`: the client's frame is offered again. */
bool agent_plumbing_feed(struct agent_plumbing *plumbing, struct slice data);
/* The same for a feeder, which keeps its own count. */
bool agent_plumbing_feed_from(struct agent_plumbing *plumbing, struct slice data, size_t *written);
/* Closes stdin, or types the end-of-file character. False as above. */
bool agent_plumbing_end_input(struct agent_plumbing *plumbing);

/* For when the leader has exited: passes on what has been written so far. */
void agent_plumbing_collect(struct agent_plumbing *plumbing);
/* Lets go of the streams. Those that background jobs still hold are read and thrown away. */
void agent_plumbing_close(struct agent_plumbing *plumbing);
