/*
 * One request and its reply. Each connection has a thread, so a handler may block, but only in
 * ways that end: by a deadline, or in exchange_wait, which sees the client go.
 *
 * A handler returns 0 once it has set a reply, or the negative result of a refusal, which sets one.
 */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/json.h"

#define MAX_HEAD_BYTES (32 * KIB)
#define MAX_BODY_BYTES (8 * MIB)
#define MAX_PATH_PARAMETERS 3

struct exchange;
struct hosted;
struct pollfd;
struct server;
struct tenant;

/* How a refusal is spelled. */
enum dialect {
	DIALECT_JSON,       /* {"code": 404, "message": ...} */
	DIALECT_RPC,        /* Connect, unary: {"code": "not_found", ...} */
	DIALECT_RPC_STREAM, /* Connect, streaming: status 200, and a closing frame */
};

enum credential {
	NEEDS_KEY,           /* sets `tenant` */
	NEEDS_ACCESS_TOKEN,  /* sets `sandbox` too */
	NEEDS_TRAFFIC_TOKEN, /* the same; the access token will do too */
	NEEDS_PORT_ACCESS,   /* the same, unless the sandbox allows public traffic */
	NEEDS_NOTHING,       /* `begin` checks whatever it needs, such as a signature */
};

/* A table of these ends with one that has no `path`. */
struct route {
	const char *method; /* NULL for any */
	const char *path;   /* "{}" is one segment, which becomes a parameter; "*" is any path */
	/* Runs once the whole body has come. */
	int (*handle)(struct exchange *exchange);
	enum credential credential;
	enum dialect dialect;
	/* Optional: runs once the head has come. */
	int (*begin)(struct exchange *exchange);
	/* Optional: takes a body of any size, piece by piece, in place of `body`. */
	int (*receive)(struct exchange *exchange, struct slice piece);
};

/* Appends the next bytes of a reply, blocking until there are some. 1: more; 0: the end. */
typedef int produce_fn(struct exchange *exchange, struct buf *out);
/*
 * Runs after a 101, on a thread of its own, and takes over the exchange's `state`. `socket` does
 * not block, and is closed afterwards. `early` came along with the request.
 */
typedef void upgraded_fn(void *state, int socket, struct slice early);

struct exchange {
	struct server *server;
	const struct route *route;
	const char *method;
	char *target;                         /* the path and query, as they came */
	char *parameter[MAX_PATH_PARAMETERS]; /* decoded, and not empty */
	char sandbox_id[64];                  /* as the headers name it, or "" */
	uint16_t guest_port;                  /* the same, or 0 */
	struct tenant *tenant;
	struct hosted *sandbox; /* a reference, dropped with the exchange */
	bool uses_sandbox;      /* it counts among that one's `users` */
	struct buf body;
	bool is_trusted; /* it showed a credential, so its connection may idle for long */

	/* The handler's own. `release` runs last, however the exchange ends. */
	void *state;
	void (*release)(struct exchange *exchange);

	/* The rest is private to the HTTP layer. */
	struct MHD_Connection *connection;
	struct MHD_Response *response;
	struct peer *peer;
	unsigned status;
	json_t *json;
	produce_fn *produce;
	upgraded_fn *upgraded;
	struct buf produced;
	size_t produced_sent;
	uint64_t discarded, charged; /* bytes of the body; the latter to the tenant */
	bool is_refused, has_produced_all;
	uint64_t began_ns;
};

/* NULL if it is absent. Names of headers ignore case. Values of the query are decoded. */
const char *exchange_header(struct exchange *exchange, const char *name);
const char *exchange_query(struct exchange *exchange, const char *name);

/* Stops at the first result other than 0, and returns that. */
typedef int pair_fn(void *context, const char *name, const char *value);
int exchange_each_header(struct exchange *exchange, pair_fn *visit, void *context);
int exchange_each_query(struct exchange *exchange, pair_fn *visit, void *context);

/* Parses an object that the exchange then owns. No bytes are {}. NULL after a refusal. */
json_t *exchange_parse(struct exchange *exchange, struct slice text);
/* The same for the body. */
json_t *exchange_json(struct exchange *exchange);

/*
 * Waits for poll `events` on `fd` (-1: none) until `deadline` (0: for ever). Returns those that
 * are ready, -ETIMEDOUT, or -EPIPE once the client has gone.
 */
MUST_CHECK int exchange_wait(struct exchange *exchange, int fd, short events, uint64_t deadline);
/* The same for several. The last of `watched` is for this to fill. 0 once any other is ready. */
MUST_CHECK int exchange_poll(struct exchange *exchange, struct pollfd *watched, size_t count,
			     uint64_t deadline);

/* A later reply replaces an earlier one. This takes `value`, and NULL is a lack of memory. */
int reply_json(struct exchange *exchange, unsigned status, json_t *value);
int reply_bytes(struct exchange *exchange, unsigned status, const char *type, struct slice bytes);
int reply_empty(struct exchange *exchange, unsigned status);

#define LENGTH_UNKNOWN UINT64_MAX
/* A negative result of `produce` cuts the connection. `type` may be NULL. */
int reply_stream(struct exchange *exchange, unsigned status, const char *type, uint64_t length,
		 produce_fn *produce);
int reply_upgrade(struct exchange *exchange, upgraded_fn *upgraded);
/* Adds to the reply that has been set. False if HTTP cannot carry it. */
bool reply_header(struct exchange *exchange, const char *name, const char *value);

/* In the route's dialect. A 429 or 503 gets Retry-After. The text may hold any bytes. */
void refusal_format(struct exchange *exchange, unsigned status, const char *format, ...)
	PRINTF_LIKE(3);
#define refuse(exchange, ...)                                                                      \
	({                                                                                         \
		refusal_format(exchange, __VA_ARGS__);                                             \
		-ECANCELED;                                                                        \
	})
/* The status that suits a negative errno of the client library or the agent. */
unsigned status_of_errno(int rc);
#define refuse_err(exchange, rc, err) refuse(exchange, status_of_errno(rc), "%s", (err)->text)
