/*
 * One connection to a sandbox's socket, and the stream to the guest that serves it. Frames are
 * passed on whole and only after a check, so the keeper can always end a stream with its own.
 */
#pragma once

#include <poll.h>

#include "vmm/keeper/flow.h"
#include "vmm/protocol/control.h"
#include "vmm/protocol/network.h"

enum link_state {
	LINK_NEW,      /* reading its request */
	LINK_WAITING,  /* has a request that the keeper has yet to take up */
	LINK_FRAMES,   /* relaying the agent protocol */
	LINK_DIALLING, /* waiting for a guest port to accept */
	LINK_OPENING,  /* waiting for the answer to an AGENT_DIAL */
	LINK_RAW,      /* relaying bytes */
	LINK_HOLDING,  /* holding a snapshot; see enum control_hold */
	LINK_CHANGING, /* its change to the network waits for the gateway */
	LINK_CHANGED,  /* and then for its turn with the agent */
	LINK_DEFERRED, /* its reply comes when the keeper gets that far */
	LINK_CLOSING,  /* sending its last frames */
	LINK_DONE,
};

/* What has passed, for the audit trail. */
struct tally {
	uint64_t request, command;
	uint64_t bytes_in, bytes_out, entries;
};

/* For a stream to a TCP port of the guest. */
struct dial {
	struct port_pair ports; /* with a host's port, the client speaks TCP and reads no frame */
	uint64_t began_ns;
	bool accepted;
};

struct link;

/* If set, it writes the fields that the client gets in place of those of an AGENT_EXIT. */
struct exit_hook {
	void (*amend)(void *context, const struct link *link, struct slice fields, struct buf *out);
	void *context;
	uint64_t refusals_before;
};

struct link {
	enum link_state state;
	int client, guest;
	int passed; /* a descriptor that came with the request, or -1 */
	struct flow to_guest, to_client;
	const char *farewell; /* why the guest's end will close, if the keeper knows */
	bool is_activity;     /* it counts against --idle-pause */
	enum control_hold hold;
	uint64_t held_id;
	uint64_t held_since_ns;
	bool awaits_probe;
	bool is_sent_ahead; /* the guest has its request, though it still waits here */
	bool is_rehearsal;  /* the keeper's own, in a pool */
	struct dial dial;
	struct exit_hook exit;

	struct tally tally;
	/* If set, called once before the client can know: with the last frame, or NULL if it left.
	 */
	void (*on_result)(void *context, struct link *link, const struct frame *last);
	void *context;
};

/* Takes `client`, which must be non-blocking. NULL if out of memory. */
struct link *link_create(int client);
void link_destroy(struct link *link);

/* Takes `frame` as the first bytes from the client. */
void link_take_request(struct link *link, struct slice frame);

/* Fills two entries for poll, and acts on their results. */
void link_watch(const struct link *link, struct pollfd watch[2]);
void link_service(struct link *link, const struct pollfd watch[2]);

/* The request of a link in LINK_WAITING. It stays valid until one of the calls below. */
struct frame link_request(const struct link *link);
/* Takes `guest`, and passes the request on to it (LINK_FRAMES) or drops the request. */
void link_connect(struct link *link, int guest, enum link_state state);
/* The same for a request that has been sent, and whose answer starts with `received`. */
void link_follow(struct link *link, int guest, struct slice received);
/* Answers the request, and moves to `state`. */
void link_reply(struct link *link, const struct buf *fields, enum link_state state);
void link_fail(struct link *link, int code, const char *message);
/* Ends a TCP client's connection so that it sees an error. */
void link_reset(struct link *link);
/* Sends a frame that answers no request, and leaves the link as it is. */
void link_announce(struct link *link, const struct buf *fields);
