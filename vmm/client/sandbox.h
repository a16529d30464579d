/* Finding sandboxes, and talking to their keepers. */
#pragma once

#include <sys/types.h>

#include "vmm/client/dialer.h"
#include "vmm/protocol/control.h"
#include "vmm/protocol/launch.h"

struct client {
	/*
	 * What a new keeper runs, in a fork of this process, which must have one thread. With NULL
	 * nothing can be started, and what would resume a sandbox gives -EHOSTDOWN.
	 */
	keeper_main_fn *keeper_main;
	struct store store;
};

struct sandbox {
	struct client *client;
	char id[SANDBOX_ID_BYTES];
	int connection;       /* left over from its start, and used for the next request; or -1 */
	pid_t keeper;         /* if this process started it; otherwise 0 */
	pid_t gateway;        /* the same */
	struct phases phases; /* of that start */
	struct buf *coming_change; /* for a resume: see launch_network.awaited_change */
};

/* Takes an id or a name. */
MUST_CHECK int sandbox_find(struct client *client, const char *text, struct sandbox *sandbox,
			    struct err *err);
void sandbox_close(struct sandbox *sandbox);

/* Returns a connection. A paused sandbox is resumed first. */
MUST_CHECK int sandbox_dial(struct sandbox *sandbox, struct err *err);
struct dialer sandbox_dialer(struct sandbox *sandbox);

/*
 * Returns a connection if it runs. Otherwise it sets *state and returns -ESRCH, with the folder's
 * lock in *lock unless the sandbox is gone.
 */
MUST_CHECK int sandbox_connect(struct sandbox *sandbox, enum sandbox_state *state, int *lock,
			       struct err *err);

/* Sends a control request, and waits for FRAME_OK, whose fields then live in `storage`. */
MUST_CHECK int control_call(int connection, uint16_t type, const struct buf *fields,
			    struct buf *storage, struct fields *reply, struct err *err);
/* The same for one with an empty reply. A copy of `passed` goes with it, unless that is -1. */
MUST_CHECK int control_call_passing(int connection, uint16_t type, const struct buf *fields,
				    int passed, struct err *err);

/* These return once none of the sandbox's processes is left. */
MUST_CHECK int sandbox_remove(struct sandbox *sandbox, struct err *err);
MUST_CHECK int sandbox_pause(struct sandbox *sandbox, struct err *err);

struct sandbox_info {
	struct sandbox_record record;
	enum sandbox_state state;
	char stop_reason[sizeof(struct err)];
	uint64_t keeper_pid, monitor_pid, generation; /* from sandbox_ask_keeper, as is the next */
	char io_backend[16];
};

/* Reads only the store, and wakes nothing. -ENOENT if it is gone. */
MUST_CHECK int sandbox_describe(struct sandbox *sandbox, struct sandbox_info *info,
				struct err *err);
MUST_CHECK int sandbox_ask_keeper(struct sandbox *sandbox, struct sandbox_info *info,
				  struct err *err);
const char *sandbox_state_name(enum sandbox_state state);
