/*
 * A server among several that share a bucket; see docs/fleet.md. Its table holds only the sandboxes
 * that it owns. One that is paused is pushed, and then given up, for any host to wake.
 *
 * On a server that has no bucket, these do nothing. -EHOSTUNREACH means "try again".
 */
#pragma once

#include "tools/serve/hosted.h"

/* While there is one thread, and before the sandboxes' records are read. */
MUST_CHECK int fleet_open(struct server *server, struct err *err);
/* Before the first request. `pem` is its certificate, or NULL. */
MUST_CHECK int fleet_join(struct server *server, int listener, const char *pem, struct err *err);
/* Pauses, pushes and gives up every sandbox, and leaves. */
MUST_CHECK int fleet_drain(struct server *server, struct err *err);

/* Fails while it drains, or has no lease. */
MUST_CHECK int fleet_check_serving(const struct server *server, struct err *err);
bool fleet_has_room(const struct server *server);

/*
 * For a request that has a route, and has shown any key that it needs. The sandbox that it names is
 * then here, and stays until the exchange ends, or the route has been replaced.
 */
MUST_CHECK int fleet_route(struct exchange *exchange);

/* Makes a sandbox that has just started known to the other hosts. */
MUST_CHECK int fleet_take_up(struct hosted *sandbox, struct err *err);
/* Pushes it if it is paused, and gives it up if only `users` requests are using it. */
MUST_CHECK int fleet_hibernate(struct hosted *sandbox, unsigned users, struct err *err);
/* For one that has ended. */
void fleet_note_end(struct hosted *sandbox);
/* Whether this is the record of a wake that the last server did not finish. */
bool fleet_was_arriving(const struct server *server, const json_t *record);
/* Removes whatever had come of it, and lets it hibernate as before. */
MUST_CHECK int fleet_undo_arrival(struct server *server, const char *id, struct err *err);
/* For one whose record has outlived it. It goes back to its last push. */
void fleet_note_loss(struct server *server, const char *id);
