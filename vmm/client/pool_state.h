/* What the files of a pool's manager share. It has one thread, and waits for nobody. */
#pragma once

#include "vmm/client/pool_demand.h"
#include "vmm/client/start.h"

enum peer_state {
	/* Clients. */
	PEER_NEW,
	PEER_AWAITS_READY,
	PEER_AWAITS_EXITS,
	/* Children. */
	PEER_TRIAL, /* a usual start, which boots a template or finds out what is wrong */
	PEER_STARTING,
	PEER_READY,
	PEER_CLAIMED, /* its first command is likely to be running */
	PEER_LEAVING,
	PEER_STATES,
};

struct peer {
	struct peer *next;
	enum peer_state state;
	int fd;
	bool watched, has_cgroup;
	uint64_t since_ns;
};

/* The oldest first. */
struct peers {
	struct peer *first, **last;
	uint64_t count;
};

struct pool {
	struct client *client;
	struct sandbox_options options;
	int listener, signals, epoll;
	struct peers peers[PEER_STATES];
	struct pool_demand demand;
	bool ending;

	uint64_t source;    /* what its sandboxes stand on; 0 if there is nothing yet */
	uint64_t check_due; /* when to see whether FROM still means that */
	unsigned failures;  /* in a row */
	bool needs_trial;
	uint64_t retry_due;
	struct err failure;
};

/* pool_peers.c. Takes `fd`. NULL if out of memory. */
struct peer *peer_add(struct pool *pool, int fd, enum peer_state state);
/* Drops it if it cannot be watched. */
void peer_watch(struct pool *pool, struct peer *peer);
void peer_move(struct pool *pool, struct peer *peer, enum peer_state state);
void peer_drop(struct pool *pool, struct peer *peer);

/* pool_stock.c */
/* Sends the sandboxes away if FROM has come to mean something else. */
void stock_check_source(struct pool *pool);
/* Starts and dismisses sandboxes. Returns when it has more to do, on monotonic_ns. */
uint64_t stock_adjust(struct pool *pool);
void stock_hear_child(struct pool *pool, struct peer *child);
/* Passes a claimer's connection to a sandbox, if one fits. */
void stock_hand_over(struct pool *pool, int connection, uint64_t source, bool needs_cgroup);

/* pool_requests.c */
void requests_hear_client(struct pool *pool, struct peer *client);
void requests_answer_waiting(struct pool *pool);
/* Tells those who wait for it to fill that it will not. */
void requests_fail_waiting(struct pool *pool, int code, const struct err *failure);
