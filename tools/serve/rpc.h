/* The Connect protocol, with JSON messages. Its error codes are given here as HTTP statuses. */
#pragma once

#include "tools/serve/exchange.h"

#define RPC_STREAM_TYPE "application/connect+json"

/*
 * Takes the first message off `rest`. Returns 1 and an object that the exchange owns until its next
 * parse, 0 if more bytes are needed, or the result of a refusal.
 */
MUST_CHECK int rpc_take_message(struct exchange *exchange, struct slice *rest, json_t **message);
/* The one message of a call, whether its reply streams or not. NULL after a refusal. */
json_t *rpc_request(struct exchange *exchange);

/* Frames of a reply stream. This takes `message`; one of the other two must close the stream. */
void rpc_put_message(struct buf *out, json_t *message);
/* The same for the JSON text that is appended between these two calls. */
size_t rpc_begin_message(struct buf *out);
void rpc_finish_message(struct buf *out, size_t begun);
void rpc_put_end(struct buf *out);
void rpc_put_failure(struct buf *out, unsigned status, const char *message);

json_t *rpc_error(unsigned status, const char *message);
/* Whether a request that is refused so was never a call, and gets no stream. */
bool rpc_status_is_http_only(unsigned status);

/* Connect-Timeout-Ms, or 0 if there is none. */
MUST_CHECK int rpc_timeout_ms(struct exchange *exchange, uint64_t *ms);
/* How long a reply stream may be silent. */
uint64_t rpc_keepalive_ms(struct exchange *exchange);
/* The guest's user that Authorization names. "" is the default one. */
#define RPC_USER_BYTES 256
MUST_CHECK int rpc_user(struct exchange *exchange, char user[RPC_USER_BYTES]);
