/* Ends the guest's TLS, passes its requests through a filter, and begins TLS anew to the server. */
#pragma once

#include "tools/gateway/http.h"

struct tls_end {
	SSL *session;
	bool is_ready;     /* the handshake has succeeded */
	bool stream_ended; /* no more bytes will come */
	bool is_read_out;  /* and the filter has been told */
	bool said_goodbye; /* by close_notify, without which the end may be a truncation */
	bool is_written_out;
};

struct tls_bridge {
	struct tls_end guest, server;
	struct http_filter *filter;
	struct buf requests; /* filtered, with secrets in them */
};

/* `filter` has its scope. The caller frees the bridge even after a failure. */
MUST_CHECK int tls_bridge_start(struct tls_bridge *bridge, struct http_filter *filter,
				struct err *err);
void tls_bridge_free(struct tls_bridge *bridge);
/* `from` is one of the two ends. Empty `bytes` are the end of its stream. */
enum inspect_result tls_bridge_feed(struct tls_bridge *bridge, struct tls_end *from,
				    struct slice bytes, struct inspect_output out, struct err *err);
void tls_bridge_refuse(struct tls_bridge *bridge, struct buf *to_guest);
struct inspect_state tls_bridge_state(const struct tls_bridge *bridge);
