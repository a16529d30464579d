/* Passing a request on to a port of the guest. Each request has a connection of its own. */
#pragma once

#include <http_parser.h>

#include "tools/serve/exchange.h"

/* The exchange's `state`. */
struct proxy {
	int guest;
	struct tenant *tenant;
	bool is_chunked, asks_for_websocket, is_head; /* of the request */
	bool is_deaf;                                 /* the guest takes no more of the request */
	bool has_ended;                               /* it sends no more */
	struct buf received;                          /* and not yet parsed */

	/* The reply. */
	http_parser parser;
	struct buf headers; /* names and values in turn, each ended by a NUL */
	struct buf body;    /* parsed, and not yet passed on */
	uint64_t length;
	bool is_in_value, has_head, is_whole;
};

void proxy_free(struct proxy *proxy);
/* Adds what has come to `received`. */
void proxy_fill(struct proxy *proxy);

/* Whether a header is only about one connection. `connection` is that header's value, or NULL. */
bool proxy_is_hop_header(const char *name, const char *connection);
/* Writes the head for the guest, and notes what it says in `proxy`. */
MUST_CHECK int proxy_put_head(struct exchange *exchange, struct proxy *proxy, struct buf *out);
/* Waits for the guest's reply, and makes it the exchange's. */
int proxy_reply(struct exchange *exchange);
upgraded_fn proxy_tunnel;
