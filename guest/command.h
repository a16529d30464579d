/* Commands, from the request until a client has collected the result. */
#pragma once

#include "guest/conn.h"
#include "guest/launch.h"

#define AGENT_MAX_COMMANDS 1024
/* Results that nobody has collected, and as many shared ones that linger. The oldest goes first. */
#define AGENT_MAX_KEPT_RESULTS 64

struct agent_commands {
	struct agent_launcher launcher;
	struct agent_command *first; /* oldest first */
	size_t count;
	uint64_t last_number;
	struct agent_timer tidy;
};

void agent_commands_init(struct agent_commands *all, struct agent_events *events,
			 struct agent_cgroups *cgroups, struct agent_program_setup setup);
/* Call it after any process has died. */
void agent_commands_reaped(struct agent_commands *all);
/* Does now the housekeeping that would follow shortly. */
void agent_commands_tidy(struct agent_commands *all);

/* Serves a checked request about commands. On failure the caller replies. */
MUST_CHECK int agent_commands_serve(struct agent_commands *all, struct agent_conn *conn,
				    const struct frame *request, struct err *err);
