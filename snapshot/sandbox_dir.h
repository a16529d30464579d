/*
 * A sandbox's folder in the store, sandboxes/ID. Its keeper holds a lock on the folder for as
 * long as it lives, so liveness never rests on a process id.
 */
#pragma once

#include "snapshot/policy.h"
#include "snapshot/store.h"

#define SANDBOX_ID_BYTES 13

/* Files in the folder. */
#define SANDBOX_SOCKET "socket"
#define SANDBOX_CONSOLE "console.log"
#define SANDBOX_OLD_CONSOLE "console.log.1"
#define SANDBOX_CGROUP "cgroup"   /* a link to the monitor's, if it has one */
#define SANDBOX_HEAD "head"       /* a reference to the snapshot that it stands on */
#define SANDBOX_PAUSED "paused"   /* a reference to the snapshot that it resumes from */
#define SANDBOX_STOPPED "stopped" /* holds the reason */

enum sandbox_listing {
	SANDBOX_LISTED,
	SANDBOX_UNCLAIMED, /* it waits in a pool */
	SANDBOX_RETIRED,   /* its owner is done with it, and its keeper has yet to remove it */
};

/* What a sandbox keeps for life, through pause and rollback. */
struct sandbox_record {
	char id[SANDBOX_ID_BYTES];
	char name[NAME_BYTES]; /* may be "" */
	char from[NAME_BYTES];
	enum sandbox_listing listing;
	uint64_t cpus, memory, disk;
	uint64_t created_ns;
	uint64_t expires_ns;    /* on the wall clock; 0: never */
	uint64_t idle_pause_ms; /* 0: never */
	struct policy policy;
	struct counters counters; /* on disk, as of the last pause or update */
};

enum sandbox_state {
	SANDBOX_IS_RUNNING, /* its keeper is alive, if perhaps starting or ending */
	SANDBOX_IS_PAUSED,
	SANDBOX_IS_STOPPED, /* the guest ended; it stays for its logs */
	SANDBOX_IS_GONE,    /* removed, expired, or its keeper was killed */
};

struct store_path sandbox_folder(const char *id);
struct store_path sandbox_file(const char *id, const char *file);
void sandbox_new_id(char id[SANDBOX_ID_BYTES]);
bool sandbox_is_id(const char *text);

/* Makes the folder and claims the name. Returns the folder's descriptor, which holds the lock. */
MUST_CHECK int sandbox_dir_create(const struct store *store, const struct sandbox_record *record,
				  struct err *err);
/* The same for the folder of one that was unclaimed. */
MUST_CHECK int sandbox_dir_claim(const struct store *store, const struct sandbox_record *record,
				 struct err *err);
/* Makes it vanish from every command, more cheaply than a removal. `name` is its own, or NULL. */
void sandbox_dir_retire(const struct store *store, const char *id, const char *name);
/* -EWOULDBLOCK if someone holds it, -ENOENT if there is no such sandbox. */
MUST_CHECK int sandbox_dir_lock(const struct store *store, const char *id);
/* Removes the folder and its name. */
void sandbox_dir_remove(const struct store *store, const char *id);
/* Removes what only a running sandbox needs. */
void sandbox_dir_tidy(const struct store *store, const char *id);

void sandbox_record_encode(const struct sandbox_record *record, struct buf *out);
/* Fills all but the id. */
MUST_CHECK int sandbox_record_decode(struct sandbox_record *record, struct slice bytes,
				     struct err *err);
MUST_CHECK int sandbox_record_read(const struct store *store, const char *id,
				   struct sandbox_record *record, struct err *err);
MUST_CHECK int check_disk_growth(const struct sandbox_record *record, uint64_t disk,
				 struct err *err);
/* Replaces the record in one step. */
MUST_CHECK int sandbox_record_update(const struct store *store, const struct sandbox_record *record,
				     struct err *err);

/*
 * Finds the state, and clears away a sandbox that is gone. If it is paused or stopped and `lock`
 * is not NULL, *lock receives the folder's lock; otherwise -1.
 */
enum sandbox_state sandbox_dir_probe(const struct store *store, const char *id, int *lock);
/* Probes every sandbox, and drops names that lead nowhere. */
void sandbox_dir_sweep(const struct store *store);
/* For the timed commands, whose cost must not grow with the number of sandboxes. */
void sandbox_dir_sweep_if_few(const struct store *store);

/* Takes an id or a name. */
MUST_CHECK int sandbox_resolve(const struct store *store, const char *text,
			       char id[SANDBOX_ID_BYTES], struct err *err);
