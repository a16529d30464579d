/*
 * The hosts of the fleet. Each renews one lease in the bucket, for all that it owns, and its
 * keepers stop their guests when that runs out.
 */
#pragma once

#include "tools/serve/server.h"

#define HOST_ID_BYTES 17

struct fleet_host {
	char id[HOST_ID_BYTES];
	char url[256];        /* where other hosts reach it: http[s]://HOST:PORT */
	char certificate[65]; /* for https: the SHA-256 of its own, in hex */
	bool has_room;
};

/* It stays the same for as long as this store does. */
const char *hosts_own_id(void);

/* Finds one whose lease has not run out. Otherwise -ESRCH, or -EAGAIN if it is too soon to say. */
MUST_CHECK int hosts_find(const char *id, struct fleet_host *host, struct err *err);
/* Appends a struct fleet_host for each, this one included, by id. It may be a few seconds old. */
MUST_CHECK int hosts_list(struct buf *hosts, struct err *err);
