/* What the keeper's files share. The keeper has one thread, but for that of lease.c. */
#pragma once

#include "snapshot/chain.h"
#include "vmm/base/text.h"
#include "vmm/jail/cgroup.h"
#include "vmm/keeper/audit.h"
#include "vmm/keeper/console.h"
#include "vmm/keeper/link.h"
#include "vmm/keeper/network.h"
#include "vmm/keeper/spawn.h"
#include "vmm/keeper/standby.h"
#include "vmm/protocol/describe.h"

/* Further clients wait in the socket's backlog. */
#define MAX_LINKS 512

enum keeper_stage {
	STAGE_BOOTING,
	STAGE_WAKING, /* requests are held */
	STAGE_READY,
	STAGE_ENDING,
};

/* What is left of the sandbox when its keeper exits. */
enum keeper_fate {
	FATE_REMOVED,
	FATE_STOPPED,
	FATE_PAUSED,
};

/* Each is done by a child process. */
enum chore {
	CHORE_FLUSH, /* and collection */
	CHORE_COMPACT,
	CHORE_COUNT,
};

struct worker {
	uint64_t due; /* on monotonic_ns; 0: nothing to do */
	pid_t pid;
	int sign_of_life; /* a pipe that ends with it */
};

struct chores {
	struct buf unflushed; /* snapshot ids */
	struct buf learned;   /* pages for the working set of `learned_of` */
	uint64_t learned_of;
	uint64_t to_compact; /* the newest snapshot that needs it, or 0 */
	unsigned checkpoints_since_collection;
	struct worker worker[CHORE_COUNT];
};

struct rehearsal {
	unsigned runs;
	uint64_t commands; /* that have ended, in any sandbox */
	struct buf touched;
};

struct limits {
	struct cgroup cgroup;
	uint64_t times_throttled;
	uint64_t watch_due;
	uint64_t memory_grace_ends;
};

struct lease {
	_Atomic bool has_lapsed; /* the guest has been halted, for good */
	int alarm[2];            /* a pipe that the watching thread closes then */
	int monitor;             /* that thread's copy of the monitor's handle, which it borrows */
	uint64_t pause_due;      /* after a pause that failed */
};

/* What a message to the agent carries. */
enum wake_kind {
	WAKE_WHOLE,
	WAKE_FROZEN, /* only what a copy of files needs; see loading.c */
	WAKE_CLOCK,
	WAKE_LIMITS,
	WAKE_GROWTH, /* the limits, and the disk's size */
	WAKE_NETWORK,
	WAKE_PROBE, /* changes nothing: it asks whether the agent knows of networks */
};

struct keeper {
	struct launch *launch;
	struct store *store;
	struct sandbox_record *record;
	int folder, listener, signals;
	int owner;   /* a pidfd for the process that the sandbox ends with, or -1 */
	int starter; /* the client that waits for the start, or -1 once it has been answered */
	struct chain chain;
	struct monitor_process monitor;
	struct console_log console;
	struct chores chores;
	struct rehearsal rehearsal;
	struct limits limits;
	struct lease lease;
	struct audit audit;
	struct network network;
	struct standby standby;
	bool uses_io_uring;

	enum keeper_stage stage;
	uint64_t stage_deadline;
	uint64_t generation;
	int agent; /* the connection that carries the wake-up, and then the next request */
	uint64_t wake_sent_ns;
	enum wake_kind wake_sent;
	bool growth_was_sent;
	struct buf wake_reply;      /* what has come so far */
	uint64_t clock_offset_sent; /* the wall clock less the monotonic one, when last sent */
	bool request_is_ahead;      /* a link's has gone behind this wake-up */
	bool is_frozen;             /* by a WAKE_FROZEN, until the next WAKE_WHOLE */
	struct buf copied;          /* TAG_COPIED fields, for that */
	uint64_t idle_since_ns;
	int disk_error;
	bool spare_sent;
	uint64_t spare_due; /* when to send one, at the latest; 0 if none is wanted */

	enum keeper_fate fate;
	int end_code;
	struct err end_reason;

	size_t link_count;
	struct link *link[MAX_LINKS]; /* last, since most of it is never touched */
};

/* keeper.c. The first end counts. It stops the guest at once; the rest follows in the loop. */
void keeper_end(struct keeper *keeper, enum keeper_fate fate, int code, const struct err *reason);
/* Takes `client`. NULL if there is no room. */
struct link *keeper_add_link(struct keeper *keeper, int client);

/* From here on its console and its use of the network are kept. */
void keeper_open_outputs(struct keeper *keeper);

/* start.c */
/* Once the monitor runs, and the sandbox has all its settings. */
MUST_CHECK int keeper_begin_guest(struct keeper *keeper, struct err *err);
MUST_CHECK int keeper_start(struct keeper *keeper, struct err *err);
MUST_CHECK int keeper_listen(struct keeper *keeper, struct err *err);

/* attach.c */
/* For a first boot. Needs the store's lock and the sandbox's folder. */
MUST_CHECK int attach_images(struct keeper *keeper, struct manifest *machine, struct err *err);
void attach_put_for_agent(const struct keeper *keeper, struct buf *wake);

/* loading.c */
bool loading_holds_back(const struct keeper *keeper, uint16_t request);
bool loading_freezes(const struct keeper *keeper);
void loading_put_for_agent(struct keeper *keeper, enum wake_kind kind, struct buf *wake);
MUST_CHECK int serve_loaded(struct keeper *keeper, struct link *link, struct fields *in,
			    struct err *err);

/* channel.c. When the monitor itself fails, these end the sandbox. */
MUST_CHECK int keeper_send(struct keeper *keeper, uint16_t type, const struct buf *fields,
			   const struct frame_fds *fds, struct err *err);
/* Waits for FRAME_OK, whose fields then live in `storage`. */
MUST_CHECK int keeper_await(struct keeper *keeper, struct buf *storage, struct fields *reply,
			    struct err *err);
void keeper_read_event(struct keeper *keeper);
/* Returns a stream to a port of the guest. */
MUST_CHECK int keeper_dial_guest(struct keeper *keeper, uint32_t port, bool announce,
				 struct err *err);

/* wake.c */
void keeper_begin_boot(struct keeper *keeper);
void keeper_begin_wake(struct keeper *keeper, enum wake_kind kind);
void keeper_read_wake_reply(struct keeper *keeper);
void keeper_stage_timed_out(struct keeper *keeper);

/* requests.c */
void keeper_serve_requests(struct keeper *keeper);
/* For a link that is about to be destroyed. */
void keeper_release_hold(struct keeper *keeper, struct link *link);

/* snapshots.c */
/* Lets the monitor prepare for the next checkpoint, if this sandbox has taken one before. */
void keeper_send_spare(struct keeper *keeper);
/* `name` may be NULL. The snapshot is then the chain's head. */
MUST_CHECK int keeper_snapshot(struct keeper *keeper, const char *name, struct err *err);
MUST_CHECK int keeper_rollback(struct keeper *keeper, const char *reference, struct err *err);
MUST_CHECK int keeper_pause(struct keeper *keeper, struct err *err);

/* working_set.c */
MUST_CHECK int serve_rehearse(struct keeper *keeper, struct link *link, struct fields *in,
			      struct err *err);
/* Call it when a command has ended. A snapshot learns from its first clone's first. */
void keeper_learn_working_set(struct keeper *keeper);

/* confine.c */
MUST_CHECK int keeper_confine(struct keeper *keeper, struct err *err);

/* limits.c */
MUST_CHECK int limits_create_cgroup(struct keeper *keeper, struct err *err);
void limits_put_for_monitor(const struct keeper *keeper, struct buf *fields);
void limits_begin_watch(struct keeper *keeper);
void limits_watch(struct keeper *keeper);
void limits_count_throttling(struct keeper *keeper);
/* What the monitor holds that no other sandbox shares. */
uint64_t limits_private_memory(const struct keeper *keeper);
/* Applies a CONTROL_UPDATE, but for the guest's own part. */
MUST_CHECK int limits_update(struct keeper *keeper, struct fields *in, struct err *err);

/* lease.c */
/* Once the monitor has started. */
MUST_CHECK int lease_begin_watch(struct keeper *keeper, struct err *err);
/* These read the lease if the sandbox is bound to it, and halt the guest if it has run out. */
MUST_CHECK int lease_check(struct keeper *keeper, struct err *err);
bool lease_has_lapsed(struct keeper *keeper);
/* For a guest that has been halted. Unless the sandbox then ends, it sets pause_due. */
void lease_pause(struct keeper *keeper);
MUST_CHECK int serve_bind(struct keeper *keeper, struct link *link, struct fields *in,
			  struct err *err);

/* chores.c */
void chores_note_checkpoint(struct keeper *keeper);
void chores_note_learned(struct keeper *keeper, const struct buf *pages);
void chores_start(struct keeper *keeper, enum chore chore);
void chores_reap(struct keeper *keeper, enum chore chore);
/* Does what is left, in this process. */
void chores_finish(struct keeper *keeper);
