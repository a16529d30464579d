/*
 * Keys' shelves across the fleet. The truth is one record in the bucket for each key. A host's
 * shelf is a mirror of that, and its images and snapshots are copies.
 *
 * Call these without the shelf's lock. On a server that has no bucket they act on the shelf itself,
 * or do nothing. -EHOSTUNREACH means "try again".
 */
#pragma once

#include "tools/serve/shelf.h"

/* mirror.c */
MUST_CHECK int shelf_refresh(struct shelf *shelf, struct err *err);
/*
 * It takes the lock of the shelf that it is given. In a fleet that is a draft, and it runs again if
 * another host writes first, so it changes nothing else. It may leave a reference in *made.
 */
typedef int shelf_change_fn(struct shelf *shelf, void *context, struct version **made,
			    struct err *err);
/* `made` may be NULL if `change` leaves it alone. */
MUST_CHECK int shelf_change(struct shelf *shelf, shelf_change_fn *change, void *context,
			    struct version **made, struct err *err);

/* changes.c: the same for a route that began with shelf_begin, and for a version that is held. */
MUST_CHECK int shelf_handle_change(struct exchange *exchange, int (*handle)(struct exchange *));
/* It is given the lock. */
typedef int version_change_fn(struct version *version, void *context, struct err *err);
MUST_CHECK int version_change(struct version *version, version_change_fn *change, void *context,
			      struct err *err);
/* The same to end VERSION_BUILDING. If that fails, the version fails once it is released. */
MUST_CHECK int version_conclude(struct version *version, version_change_fn *change, void *context,
				struct err *err);
/* Concludes it by removing it. */
void version_abandon(struct version *version);

/* copies.c, for versions that are held */
/* Before it is published with `changes`, in which this replaces envVars with where things are. */
MUST_CHECK int version_push(struct version *version, json_t *changes, struct err *err);
/* Brings a ready one to this host, where it stays until it is released. */
MUST_CHECK int version_fetch(struct version *version, struct err *err);

/* builds.c: passes a build's request on to its host. For fleet_route. */
MUST_CHECK int shelves_route(struct exchange *exchange);
/* stock.c: publishes what this host made outside the fleet. Before the first request. */
MUST_CHECK int shelves_join(struct err *err);
/* builds.c: call it every few seconds. */
void shelves_tidy(struct server *server);
