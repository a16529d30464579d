/* The commands of a sandbox. Only its agent knows them, so that no restart or rollback misleads us.
 */
#pragma once

#include "tools/serve/hosted.h"
#include "tools/serve/shape.h"
#include "vmm/client/call.h"
#include "vmm/client/exec.h"

struct command {
	uint64_t number, pid;
	bool has_terminal;
	uint64_t idle_at_ns; /* a monotonic time after which it had no client attached, or 0 */
};

/* The TAG_ENV fields that every command of the sandbox gets. */
void command_put_environment(struct buf *fields, struct hosted *sandbox);
/* What List and a tag need of a request to Start. Variables that do not fit are left out. */
void command_put_label(struct buf *fields, const char *tag, const char *cwd, json_t *variables);

/* Sends AGENT_EXEC. On failure, `exit_code` is 126 or 127 if the program was to blame, or else 0.
 */
MUST_CHECK int command_start(struct hosted *sandbox, const struct buf *fields,
			     struct agent_stream *stream, struct command *command,
			     uint64_t *exit_code, struct err *err);

enum command_search {
	RUNNING_ONLY,
	FINISHED_TOO,
};

/*
 * Checks a request, and finds the command that its `process` names by pid or tag. A NULL shape is
 * for one with no other member. This and the next refuse on failure.
 */
MUST_CHECK int command_select(struct exchange *exchange, json_t *request,
			      const struct member *shape, enum command_search which,
			      struct command *command);
/* Appends those that run, in E2B's shape. */
MUST_CHECK int command_list(struct exchange *exchange, json_t *processes);

/* For a failure of a request to the agent. */
int command_refuse(struct exchange *exchange, int rc, const struct err *err);
unsigned command_failure_status(int rc);
