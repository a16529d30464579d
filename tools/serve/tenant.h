/* The holders of API keys. */
#pragma once

#include <stdatomic.h>

#include "tools/serve/exchange.h"

#define TENANT_NAME_BYTES 33

enum quota {
	QUOTA_RUNNING,   /* sandboxes */
	QUOTA_MEMORY,    /* bytes, of those together */
	QUOTA_SANDBOXES, /* running or paused */
	QUOTA_SNAPSHOTS, /* and templates */
	QUOTA_REQUESTS,  /* open at once */
	QUOTA_TIMEOUT,   /* the longest that may be asked for, in milliseconds */
	QUOTA_COUNT,
};

/* It lives as long as the server, even once its keys are gone, so pointers can be kept. */
struct tenant {
	char name[TENANT_NAME_BYTES]; /* a-z, 0-9 and - */
	_Atomic uint64_t quota[QUOTA_COUNT];
	_Atomic uint64_t open_requests, body_bytes; /* of those, in memory */
	_Atomic uint64_t printouts;                 /* see printout.h */
	_Atomic bool has_key, is_operator;
	struct tenant *next;
};

/* Finds or makes one. NULL for a name that is not valid. */
struct tenant *tenant_named(const char *name);

/* The others follow it, by `next`. */
const struct tenant *tenant_first(void);

/* Reads the keys file, at the start or again. A failure leaves the keys as they were. */
MUST_CHECK int tenants_load(const char *path, struct err *err);

bool tenant_is_key(const char *text);
/* The key that a request shows, or NULL. */
const char *tenant_shown_key(struct exchange *exchange);
/* Sets exchange->tenant from the request's key, or refuses with 401. */
MUST_CHECK int tenant_authorize(struct exchange *exchange);
/* Sets exchange->tenant, and counts the request until tenant_leave. */
MUST_CHECK int tenant_enter(struct exchange *exchange, struct tenant *tenant);
void tenant_leave(struct tenant *tenant);
