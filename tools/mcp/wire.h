/* MCP's stdio transport: JSON-RPC 2.0, with one message on each line. */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/json.h"

#define WIRE_MAX_LINE (4 * MIB)

enum rpc_error {
	RPC_PARSE_ERROR = -32700,
	RPC_INVALID_REQUEST = -32600,
	RPC_METHOD_NOT_FOUND = -32601,
	RPC_INVALID_PARAMS = -32602,
	RPC_INTERNAL_ERROR = -32603,
	RPC_UNSUPPORTED_VERSION = -32022,
};

/* A request that has yet to be answered, or a notification, which has no id. */
struct rpc_request {
	json_t *id;
	struct rpc_batch *batch;
	size_t bytes; /* of its line, or its share of that */
};

/* Must end the request, now or later, with one of the three functions below. */
typedef void wire_handler_fn(void *context, struct rpc_request *request, const char *method,
			     json_t *params);

struct wire {
	int in;  /* -1 once the client has no more to say */
	int out; /* -1 once it has gone */
	struct buf line;
	bool skips_line;
	wire_handler_fn *handle;
	void *context;
};

/* Takes stdin and stdout for itself. Whatever else is printed then goes to stderr. */
MUST_CHECK int wire_open(struct wire *wire, wire_handler_fn *handle, void *context,
			 struct err *err);
void wire_close(struct wire *wire);

/*
 * Waits once, until `deadline`, for the client or for `events` on `fd`, which may be -1. Handles
 * the messages that have come, and returns the events of `fd`.
 */
short wire_poll(struct wire *wire, int fd, short events, uint64_t deadline);

/* These take `result` and `data`, which may be NULL. */
void wire_answer(struct wire *wire, struct rpc_request *request, json_t *result);
void wire_refuse(struct wire *wire, struct rpc_request *request, enum rpc_error code,
		 const char *message, json_t *data);
void wire_leave_unanswered(struct wire *wire, struct rpc_request *request);
