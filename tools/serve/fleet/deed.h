/* A sandbox's record in the bucket: who owns it, and where its last pause was pushed. */
#pragma once

#include "tools/remote/s3.h"
#include "tools/serve/fleet/hosts.h"
#include "tools/serve/hosted.h"

#define DEEDS_PREFIX "deeds/"

/* Zero-initialise it. */
struct deed {
	struct hosted *sandbox; /* only to be read: it is in no table, and has no processes here */
	struct sandbox_info info;  /* its size, and its state as its owner last told it */
	char owner[HOST_ID_BYTES]; /* "": it hibernates */
	bool was_pushed;
	json_t *object;
	struct s3_stamp stamp;
};

void deed_free(struct deed *deed);
#define SCOPED_DEED __attribute__((cleanup(deed_free))) struct deed

/* -ENOENT if there is none. */
MUST_CHECK int deed_read(struct server *server, const char *id, struct deed *deed, struct err *err);
/*
 * The same, but `owner` is "" unless that host is alive, and *host is then where it is. A sandbox
 * whose retention is over is removed, and is -ENOENT. One that has no owner and was never pushed is
 * lost, unless its host comes back.
 */
MUST_CHECK int deed_look_up(struct server *server, const char *id, struct deed *deed,
			    struct fleet_host *host, struct err *err);

/* Makes this host the owner. -ESTALE if another has written since `deed` was read. */
MUST_CHECK int deed_claim(struct deed *deed, bool will_run, struct err *err);
/* The same, for nobody. */
MUST_CHECK int deed_release(struct deed *deed, struct err *err);
/* The same, but only notes that its owner has paused it, so that it outlasts its timeout. */
MUST_CHECK int deed_note_pause(struct deed *deed, struct err *err);
/* The same, but removes it with all that was pushed of it. */
MUST_CHECK int deed_remove(struct deed *deed, struct err *err);
/* Writes what this host now knows of a sandbox. -EOWNERDEAD if it has ended, or is another's. */
MUST_CHECK int deed_update(struct hosted *sandbox, bool is_new, struct err *err);
