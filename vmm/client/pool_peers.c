/* The connections of a pool's manager, in a queue for each state. */
#include <stdlib.h>
#include <sys/epoll.h>

#include "vmm/base/fd.h"
#include "vmm/client/pool_state.h"

static void enqueue(struct pool *pool, struct peer *peer, enum peer_state state)
{
	struct peers *queue = &pool->peers[state];

	peer->state = state;
	peer->since_ns = monotonic_ns();
	peer->next = NULL;
	*(queue->count++ ? queue->last : &queue->first) = peer;
	queue->last = &peer->next;
}

static void dequeue(struct pool *pool, struct peer *peer)
{
	struct peers *queue = &pool->peers[peer->state];
	struct peer **link = &queue->first;

	while (*link != peer)
		link = &(*link)->next;
	*link = peer->next;
	if (!*link)
		queue->last = link;
	queue->count--;
}

struct peer *peer_add(struct pool *pool, int fd, enum peer_state state)
{
	struct peer *peer = malloc(sizeof(*peer));

	if (!peer) {
		fd_close(&fd);
		return NULL;
	}
	*peer = (struct peer){.fd = fd};
	enqueue(pool, peer, state);
	return peer;
}

void peer_watch(struct pool *pool, struct peer *peer)
{
	if (!peer->watched &&
	    epoll_ctl(pool->epoll, EPOLL_CTL_ADD, peer->fd, &(struct epoll_event){EPOLLIN, {peer}}))
		peer_drop(pool, peer);
	else
		peer->watched = true;
}

void peer_move(struct pool *pool, struct peer *peer, enum peer_state state)
{
	dequeue(pool, peer);
	enqueue(pool, peer, state);
}

void peer_drop(struct pool *pool, struct peer *peer)
{
	/* Closing is not enough, since a child may have a copy. */
	if (peer->watched)
		epoll_ctl(pool->epoll, EPOLL_CTL_DEL, peer->fd, NULL);
	dequeue(pool, peer);
	fd_close(&peer->fd);
	free(peer);
}
