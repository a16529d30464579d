/* Passing a request on, to a port of the guest or another host, on a connection of its own. */
#pragma once

#include <http_parser.h>

#include "tools/serve/exchange.h"
#include "tools/serve/link.h"

/* How many hosts have passed it on. */
#define FORWARDS_HEADER "Vmm-Forwards"

/* The exchange's `state`. */
struct proxy {
	struct link next;
	unsigned forwards; /* this one included; 0 if it goes to a guest */
	uint64_t deadline; /* for the reply; 0 for none */
	struct tenant *tenant;
	bool is_chunked, asks_for_websocket, is_head; /* of the request */
	bool is_deaf;                                 /* `next` takes no more of the request */
	bool has_ended;                               /* it sends no more */
	struct buf received;                          /* and not yet parsed */

	/* The reply. */
	http_parser parser;
	struct buf headers; /* names and values in turn, each ended by a NUL */
	struct buf body;    /* parsed, and not yet passed on */
	uint64_t length;
	bool is_in_value, has_head, is_whole;
};

/* Takes `next`, even if it returns NULL for want of memory. */
struct proxy *proxy_new(struct link next, unsigned forwards);
void proxy_free(struct proxy *proxy);
/* Makes it the exchange's `state`. */
void proxy_attach(struct exchange *exchange, struct proxy *proxy);
/* Sets no reply. -ETIMEDOUT, or -EPIPE once the client has gone. */
MUST_CHECK int proxy_send(struct exchange *exchange, struct proxy *proxy, struct slice bytes);
/* The steps of a route. `open` is NULL if `next` is connected already. */
MUST_CHECK int proxy_begin(struct exchange *exchange, int (*open)(struct exchange *exchange));
MUST_CHECK int proxy_receive(struct exchange *exchange, struct slice piece);
int proxy_handle(struct exchange *exchange);

/* Adds what has come to `received`. */
void proxy_fill(struct proxy *proxy);

/* Whether a header is only about one connection. `connection` is that header's value, or NULL. */
bool proxy_is_hop_header(const char *name, const char *connection);
/* Writes the head for `next`, and notes what it says in `proxy`. */
MUST_CHECK int proxy_put_head(struct exchange *exchange, struct proxy *proxy, struct buf *out);
/* Waits for the reply, and makes it the exchange's. */
int proxy_reply(struct exchange *exchange);
/* Waits for all of it instead, and leaves it in `body` and `parser`. Any thread may call. */
MUST_CHECK int proxy_collect(struct exchange *exchange, struct proxy *proxy, size_t limit);
upgraded_fn proxy_tunnel;
