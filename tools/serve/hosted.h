/* A sandbox that this server made. Any thread that holds a reference may use it. */
#pragma once

#include <pthread.h>

#include "tools/serve/server.h"
#include "tools/serve/tenant.h"

#define TOKEN_BYTES 41
#define HOSTED_FOLDER "sandboxes"

struct hosted {
	/* These never change. */
	char id[SANDBOX_ID_BYTES];
	struct server *server;
	struct tenant *tenant;
	char access_token[TOKEN_BYTES], traffic_token[TOKEN_BYTES];
	bool allows_public_traffic, auto_pause, auto_resume;
	uint64_t cpus, memory, created_ns;
	struct buf env; /* TAG_ENV fields, for each command, before its own */

	/* Held while it is paused, resumed, or given another lifetime or network. */
	pthread_mutex_t turn;
	/* Held while the interpreter's files may be on their way into the guest. */
	pthread_mutex_t installing;
	/* Held only briefly, for `record` and `samples`. */
	pthread_mutex_t record_lock;
	json_t *record;                 /* replaced, never changed; see hosted_record */
	struct sample_history *samples; /* NULL until someone asks for metrics */
	_Atomic uint64_t ends_ns;
	_Atomic uint64_t expires_ns;      /* if it is paused; UINT64_MAX for never */
	_Atomic uint64_t spared_until_ns; /* the timer leaves it alone till then */
	_Atomic bool is_paused, is_pausing, is_ending, is_gone;
	_Atomic bool is_reserved; /* a reservation still counts for it */
	_Atomic unsigned references;

	/* In a fleet. */
	pthread_mutex_t deed_turn; /* held while its deed is written */
	_Atomic bool deed_is_stale, has_chore;
	_Atomic bool has_left;  /* it is gone from here, but has not ended */
	_Atomic unsigned users; /* requests that need it to stay */
	_Atomic uint64_t next_chore_ns;
};

/*
 * A record has the members of the request that made the sandbox (metadata, envVars, network,
 * allow_internet_access, autoPause, autoResume, timeout, pausedRetentionSeconds), and tenant,
 * templateID, alias, accessToken, trafficToken, idempotency, endsNs, hasEnded (its run, by a pause)
 * and retainedFromNs. In a fleet it has fleet (its id, once there is a deed), pushed (the name of
 * its last push), pushedDigest and pushedManifest (the id here of what that holds). This returns a
 * reference to it, for reading.
 */
json_t *hosted_record(struct hosted *sandbox);
/* Saves it with other values for some members, and takes `changes`. Hold `turn`. */
MUST_CHECK int hosted_amend(struct hosted *sandbox, json_t *changes, struct err *err);

/* Reads the records of the sandboxes that are still there, and drops the others. */
MUST_CHECK int hosted_load_all(struct server *server, struct err *err);
/* Saves `record` for a sandbox that has just started, with new tokens. Gives a reference. */
MUST_CHECK int hosted_adopt(struct server *server, const char *id, json_t *record,
			    struct hosted **sandbox, struct err *err);
/* For one that has ended. */
void hosted_forget(struct hosted *sandbox);

/* One that is in no table, with one reference. NULL if the record is not whole. */
struct hosted *hosted_make(struct server *server, json_t *record, const struct sandbox_info *info);
MUST_CHECK int hosted_enlist(struct hosted *sandbox, struct err *err);
#define ANY_USERS UINT_MAX
/* Takes it out of the table, unless it is out already or has more than `users`. */
bool hosted_withdraw(struct hosted *sandbox, unsigned users);
void hosted_remove_record(const struct hosted *sandbox);

/* Each gives a reference, or NULL. The second also counts a user. */
struct hosted *hosted_look_up(const char *id);
struct hosted *hosted_use(const char *id);
struct hosted *hosted_hold(struct hosted *sandbox);
void hosted_release(struct hosted *sandbox);

/* References, the oldest first. */
struct hosted_list {
	size_t count;
	struct hosted **sandbox;
};

/* `matches` runs under the table's lock, and must not block. NULL matches all. */
typedef bool hosted_test_fn(const struct hosted *sandbox, void *context);
struct hosted_list hosted_select(hosted_test_fn *matches, void *context);
void hosted_list_free(struct hosted_list *list);
#define SCOPED_HOSTED_LIST __attribute__((cleanup(hosted_list_free))) struct hosted_list

/* access.c. A `begin`: sets exchange->sandbox to the tenant's that the first parameter names, or
 * 404. */
MUST_CHECK int hosted_find_named(struct exchange *exchange);
/*
 * The same for exchange->sandbox_id, by a token: 502 if it is gone, 401 for a wrong token.
 * NEEDS_NOTHING checks none.
 */
MUST_CHECK int hosted_authorize(struct exchange *exchange, enum credential credential);

/* In a time that does not depend on how much of it is right. `shown` may be NULL. */
bool hosted_is_token(const char *shown, const char *token);

/* For the calls of vmm/client, which give -EHOSTDOWN where they would resume it. */
struct sandbox hosted_handle(struct hosted *sandbox);
/* The id of the manifest that it would resume from; 0 unless it is paused. */
uint64_t hosted_paused_manifest(const struct hosted *sandbox);
/* Whether its owner takes it to be running, so that a pause would be the fleet's own doing. */
bool hosted_is_interrupted(struct hosted *sandbox);
/* Whether a call resumes it: it asked for that, or was only interrupted. */
bool hosted_wakes_on_traffic(struct hosted *sandbox);
/* Sets `is_paused` by that. Hold `turn`. */
void hosted_note_state(struct hosted *sandbox);
/* When the timer is next to act on it. */
uint64_t hosted_due_ns(const struct hosted *sandbox);
/* Asks the store, and takes note. One that has ended or stopped is forgotten, and -ENOENT. */
MUST_CHECK int hosted_describe(struct hosted *sandbox, struct sandbox_info *info, struct err *err);
