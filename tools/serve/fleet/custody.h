/* Sandboxes on their way into and out of this host. */
#pragma once

#include <sys/queue.h>

#include "tools/serve/fleet/deed.h"

/* Held while a sandbox that is not in the table is looked for, brought or given up. */
struct gate {
	char id[SANDBOX_ID_BYTES];
	LIST_ENTRY(gate) links;
};

void gate_enter(struct gate *gate, const char *id);
void gate_leave(struct gate *gate);
#define SCOPED_GATE(id)                                                                            \
	__attribute__((cleanup(gate_leave))) struct gate scoped_gate;                              \
	gate_enter(&scoped_gate, id)

bool fleet_is_draining(void);

/* arrival.c: claims it, pulls it and adds it to the table, as used. Hold its gate. */
MUST_CHECK int custody_take(struct deed *deed, bool will_run, struct hosted **sandbox,
			    struct err *err);
bool custody_has_arrivals(void);

/* departure.c */
/* Brings its deed up to date. One that has become another's is removed from this host. */
MUST_CHECK int custody_confirm(struct hosted *sandbox, struct err *err);
/* Whether fleet_hibernate has anything left to do for one that is paused. */
bool custody_is_unsettled(struct hosted *sandbox);
/* Pauses it so that its next call wakes it, and gives it up whoever is using it. */
MUST_CHECK int custody_hand_over(struct hosted *sandbox, struct err *err);

/* parting.c: a note, kept until the bucket has heard, that a sandbox is no longer here. */
enum parting {
	PARTING_WHOLE, /* its last push has all that it did */
	PARTING_LOST,
	PARTING_ENDED,
};

MUST_CHECK int partings_open(struct server *server, struct err *err);
MUST_CHECK int parting_note(struct server *server, const char *id, enum parting how,
			    struct err *err);
/* Tells the bucket, if there is a note. Hold its gate. */
MUST_CHECK int parting_settle(struct server *server, const char *id, struct err *err);
MUST_CHECK int partings_settle_all(struct server *server, struct err *err);

/* kept.c: the layers of sandboxes that hibernate, which spare their next wake here a download. */
void kept_add(const struct server *server, const char *id, uint64_t manifest_id);
void kept_remove(const struct server *server, const char *id);
void kept_evict(struct server *server);
