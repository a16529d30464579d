#include "tools/serve/peer.h"

#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/serve/http.h"
#include "tools/serve/thread.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"

#define CHECK_EVERY_S 1
/* Closing with bytes unread sends a reset, which could overtake the reply. */
#define LINGER_MS 2000
/* A host that has vanished, or a client that has read nothing, is dropped after this long. */
#define STALL_MS 600000
#define PROBE_AFTER_S 60
#define CROWDED (MAX_CONNECTIONS * 3 / 4)

static const uint64_t patience_ms[] = {
	[PATIENCE_HEAD] = 10000,
	[PATIENCE_BODY] = 30000,
	[PATIENCE_PIECE] = 120000,
	[PATIENCE_STRANGER] = 10000,
	/* Longer than the SDKs keep one, so that they never send on one that is closing. */
	[PATIENCE_IDLE] = 620000,
};

static struct {
	pthread_mutex_t lock;
	LIST_HEAD(, peer) all;
	size_t count;
} peers = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void send_last_words(int socket, gnutls_session_t tls, unsigned status, struct slice json)
{
	SCOPED_BUF reply = {0};

	buf_printf(&reply,
		   "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: application/json\r\n"
		   "Content-Length: %zu\r\n%s\r\n",
		   status, MHD_get_reason_phrase_for(status), json.len,
		   status == MHD_HTTP_TOO_MANY_REQUESTS ? "Retry-After: 1\r\n" : "");
	buf_append(&reply, json.data, json.len);
	if (reply.failed)
		return;
	if (tls)
		gnutls_record_send(tls, reply.data, reply.len);
	else
		send(socket, reply.data, reply.len, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void peer_cut_short(struct peer *peer, unsigned status, struct slice json)
{
	uint64_t deadline = deadline_after_ms(LINGER_MS);
	char dropped[16 * KIB];

	peer_expect(peer, PATIENCE_UNBOUNDED);
	send_last_words(peer->socket, peer->tls, status, json);
	shutdown(peer->socket, SHUT_WR);
	while (monotonic_ns() < deadline && !fd_wait(peer->socket, POLLIN, deadline) &&
	       recv(peer->socket, dropped, sizeof(dropped), MSG_DONTWAIT) > 0)
		continue;
}

static void expire(struct peer *peer)
{
	/* A TLS session belongs to its connection's thread. */
	if (!peer->tls && peer->patience < PATIENCE_STRANGER)
		send_last_words(peer->socket, NULL, MHD_HTTP_REQUEST_TIMEOUT,
				slice_of_str("{\"code\":408,\"message\":\"the request came too "
					     "slowly\"}"));
	shutdown(peer->socket, SHUT_RDWR);
	peer->patience = PATIENCE_UNBOUNDED;
}

static void *enforce_deadlines(void *unused)
{
	for (;;) {
		struct peer *peer;

		sleep(CHECK_EVERY_S);

		uint64_t now = monotonic_ns();
		SCOPED_LOCK(&peers.lock);

		LIST_FOREACH (peer, &peers.all, links)
			if (peer->patience && now > peer->deadline)
				expire(peer);
	}
	return unused;
}

int peers_start(void)
{
	return thread_start(enforce_deadlines, NULL);
}

size_t peers_count(void)
{
	SCOPED_LOCK(&peers.lock);

	return peers.count;
}

static void set_option(int socket, int level, int name, int value)
{
	setsockopt(socket, level, name, &value, sizeof(value));
}

/* Idle connections count against no quota, so they must not keep new ones out. */
static void close_longest_idle(void)
{
	struct peer *peer, *longest = NULL;

	LIST_FOREACH (peer, &peers.all, links)
		if (peer->patience == PATIENCE_IDLE &&
		    (!longest || peer->deadline < longest->deadline))
			longest = peer;
	if (longest)
		expire(longest);
}

struct peer *peer_add(int socket, void *tls)
{
	struct peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct peer){
		socket, tls, PATIENCE_HEAD, deadline_after_ms(patience_ms[PATIENCE_HEAD]), {0}};
	set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_S);
	set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, STALL_MS);

	SCOPED_LOCK(&peers.lock);

	if (peers.count >= CROWDED)
		close_longest_idle();
	LIST_INSERT_HEAD(&peers.all, peer, links);
	peers.count++;
	return peer;
}

void peer_remove(struct peer *peer)
{
	SCOPED_LOCK(&peers.lock);

	LIST_REMOVE(peer, links);
	peers.count--;
	free(peer);
}

void peer_expect(struct peer *peer, enum patience patience)
{
	SCOPED_LOCK(&peers.lock);

	if (patience == peer->patience && patience != PATIENCE_PIECE)
		return;
	peer->patience = patience;
	peer->deadline = patience ? deadline_after_ms(patience_ms[patience]) : 0;
}
