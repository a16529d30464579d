/* A file request to the agent of exchange->sandbox, by E2B's rules for users and paths. */
#pragma once

#include "tools/serve/rpc.h"
#include "tools/serve/shape.h"
#include "vmm/client/call.h"

struct file_call {
	uint16_t type;
	char user[RPC_USER_BYTES];   /* "" for the default one */
	const char *path, *new_path; /* as the client gave them; the second may be NULL */
	uint16_t flag;               /* the tag of one to set, or 0 */
	uint64_t depth;              /* or 0 */
	struct slice attributes;     /* TAG_ATTRIBUTE fields */
	bool is_plain;               /* without TAG_DETAILS */
};

/* Gives the message of an RPC, and sets the call's user and path. NULL after a refusal. */
json_t *file_call_parse(struct exchange *exchange, const struct member *shape,
			struct file_call *call);

/* Connects, and queues the request. */
MUST_CHECK int file_call_start(struct exchange *exchange, const struct file_call *call,
			       struct agent_stream *stream, struct err *err);
/* Flushes, and is then as agent_stream_next, but also sees the client go. */
MUST_CHECK int file_call_next(struct exchange *exchange, struct agent_stream *stream,
			      struct frame *frame, struct err *err);
/* The same for a frame that must be of `type`. */
MUST_CHECK int file_call_expect(struct exchange *exchange, struct agent_stream *stream,
				uint16_t type, struct frame *frame, struct err *err);
/* Waits for the end of a request that gives one entry, which the caller then owns. */
MUST_CHECK int file_call_result(struct exchange *exchange, struct agent_stream *stream,
				json_t **entry, struct err *err);

unsigned file_call_status(int rc, const struct err *err);
#define refuse_file_call(exchange, rc, err)                                                        \
	refuse(exchange, file_call_status(rc, err), "%s", (err)->text)

/* A request whose reply is passed on as it comes. It is the exchange's `state`. */
struct file_relay {
	struct agent_stream stream;
	struct buf ahead; /* of the reply */
	/* Appends what one frame adds to the reply. 1: more; 0: the end. */
	int (*convert)(struct file_relay *relay, const struct frame *frame, struct buf *out,
		       struct err *err);
	uint64_t count, deadline; /* the handler's own */
};

/* NULL after a refusal. */
struct file_relay *file_relay_start(struct exchange *exchange, const struct file_call *call);
/*
 * Reads ahead, so that a short reply has its true length, and an early failure its status. A long
 * one is said to have `length`, and a later failure cuts it off.
 */
MUST_CHECK int file_relay_reply(struct exchange *exchange, const char *type, uint64_t length);
