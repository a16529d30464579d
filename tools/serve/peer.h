/*
 * A client's connection, and its deadlines. The library's own timeout counts only silence, so a
 * client could hold a thread for ever with a byte now and then.
 */
#pragma once

#include <sys/queue.h>

#include "vmm/base/buf.h"

enum patience {
	PATIENCE_UNBOUNDED, /* a handler runs, or its reply is being sent */
	PATIENCE_HEAD,
	PATIENCE_BODY,     /* all of one that is kept in memory */
	PATIENCE_PIECE,    /* the next bytes of one that streams */
	PATIENCE_STRANGER, /* the next request, after one that showed no credential */
	PATIENCE_IDLE,
};

struct peer {
	int socket;
	void *tls; /* a gnutls_session_t, or NULL */
	enum patience patience;
	uint64_t deadline;
	LIST_ENTRY(peer) links;
};

/* Starts the thread that enforces the deadlines. */
MUST_CHECK int peers_start(void);
size_t peers_count(void);

/* NULL for want of memory. */
struct peer *peer_add(int socket, void *tls);
void peer_remove(struct peer *peer);
/* Begins a wait, unless it is that of a head or a body and has begun already. */
void peer_expect(struct peer *peer, enum patience patience);

/*
 * Answers in the middle of a request's body, which the library cannot do. The caller then closes
 * the connection.
 */
void peer_cut_short(struct peer *peer, unsigned status, struct slice json);
