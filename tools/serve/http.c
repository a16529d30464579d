/* The life of a request, from the library's callbacks. */
#include "tools/serve/http.h"

#include <microhttpd.h>
#include <stdlib.h>

#include "tools/serve/hosted.h"
#include "tools/serve/peer.h"
#include "tools/serve/router.h"
#include "tools/serve/server.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

/* The head, and the buffers for both directions. */
#define CONNECTION_BYTES (2 * MAX_HEAD_BYTES)
/* A refused body of up to this size is read, so that its connection can be kept. */
#define MAX_DISCARDED_BYTES (256 * KIB)
/* Anyone may send a body of this size. Larger ones need a key, and share its budget. */
#define FREE_BODY_BYTES (16 * KIB)
#define TENANT_BODY_BYTES (16 * MAX_BODY_BYTES)

static const union MHD_ConnectionInfo *ask(struct MHD_Connection *connection,
					   enum MHD_ConnectionInfoType what)
{
	return MHD_get_connection_info(connection, what);
}

static void on_connection(void *server, struct MHD_Connection *connection, void **peer,
			  enum MHD_ConnectionNotificationCode event)
{
	(void)server;
	if (event == MHD_CONNECTION_NOTIFY_STARTED) {
		const union MHD_ConnectionInfo *tls =
			ask(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
		int socket = ask(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

		if (!(*peer = peer_add(socket, tls ? tls->tls_session : NULL)))
			shutdown(socket, SHUT_RDWR);
	} else if (*peer) {
		peer_remove(*peer);
	}
}

static void *on_request_line(void *server, const char *target, struct MHD_Connection *connection)
{
	struct peer *peer = ask(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
	struct exchange *exchange = peer ? calloc(1, sizeof(*exchange)) : NULL;

	if (!exchange || !(exchange->target = strdup(target))) {
		free(exchange);
		return NULL;
	}
	exchange->server = server;
	exchange->connection = connection;
	exchange->peer = peer;
	exchange->began_ns = monotonic_ns();
	peer_expect(peer, PATIENCE_HEAD);
	return exchange;
}

static void on_completed(void *server, struct MHD_Connection *connection, void **request,
			 enum MHD_RequestTerminationCode how)
{
	struct exchange *exchange = *request;

	(void)server;
	(void)connection;
	if (!exchange)
		return;
	*request = NULL;
	peer_expect(exchange->peer, PATIENCE_UNBOUNDED);
	if (how == MHD_REQUEST_TERMINATED_COMPLETED_OK && !exchange->upgraded)
		peer_expect(exchange->peer,
			    exchange->is_trusted ? PATIENCE_IDLE : PATIENCE_STRANGER);
	if (exchange->release)
		exchange->release(exchange);
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	if (exchange->uses_sandbox)
		exchange->sandbox->users--;
	if (exchange->sandbox)
		hosted_release(exchange->sandbox);
	if (exchange->tenant) {
		exchange->tenant->body_bytes -= exchange->charged;
		tenant_leave(exchange->tenant);
	}
	for (size_t i = 0; i < MAX_PATH_PARAMETERS; i++)
		free(exchange->parameter[i]);
	json_decref(exchange->json);
	buf_free(&exchange->body);
	buf_free(&exchange->produced);
	free(exchange->target);
	free(exchange);
}

static void note_answer(struct exchange *exchange)
{
	server_note_answer(exchange->status, monotonic_ns() - exchange->began_ns);
}

/* For a refusal, whose body is in `produced`. */
static enum MHD_Result cut_short(struct exchange *exchange)
{
	note_answer(exchange);
	peer_cut_short(exchange->peer, exchange->status, buf_slice(&exchange->produced));
	return MHD_NO;
}

/* For a body that is kept in memory, and has at least this length. */
static int make_room(struct exchange *exchange, uint64_t length)
{
	uint64_t most = exchange->tenant ? MAX_BODY_BYTES : FREE_BODY_BYTES;

	if (length > most)
		return refuse(exchange, 413, "this request's body may have at most %s",
			      format_size(most).text);
	if (!exchange->tenant || length <= max_u64(exchange->charged, FREE_BODY_BYTES))
		return 0;

	exchange->tenant->body_bytes += length - exchange->charged;
	exchange->charged = length;
	if (exchange->tenant->body_bytes <= TENANT_BODY_BYTES)
		return 0;
	return refuse(exchange, 429, "this key's open requests may have %s of bodies together",
		      format_size(TENANT_BODY_BYTES).text);
}

static int keep_piece(struct exchange *exchange, struct slice piece)
{
	int rc = make_room(exchange, exchange->body.len + piece.len);

	if (!rc)
		buf_append(&exchange->body, piece.data, piece.len);
	return exchange->body.failed ? -ENOMEM : rc;
}

static bool streams_body(const struct exchange *exchange)
{
	return exchange->route && exchange->route->receive;
}

/* Clients send a whole upload before they read, so only then can they hear why it failed. */
static bool may_discard(const struct exchange *exchange, uint64_t bytes)
{
	return bytes <= MAX_DISCARDED_BYTES || (exchange->is_trusted && streams_body(exchange));
}

static void note_failure(struct exchange *exchange, int rc)
{
	exchange->is_refused = rc < 0;
	if (rc < 0 && rc != -ECANCELED)
		refusal_format(exchange, status_of_errno(rc), "%s", strerror(-rc));
}

static enum MHD_Result take_head(struct exchange *exchange)
{
	const char *stated = exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH);
	uint64_t length = 0;

	peer_expect(exchange->peer, PATIENCE_UNBOUNDED);
	if (ask(exchange->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size >
	    MAX_HEAD_BYTES) {
		refusal_format(exchange, 431, "a request's head may have at most %s",
			       format_size(MAX_HEAD_BYTES).text);
		return cut_short(exchange);
	}

	int rc = stated && parse_count(stated, &length)
			 ? refuse(exchange, 400, "Content-Length is not a number")
			 : router_admit(exchange);

	if (!rc && exchange->route->begin)
		rc = exchange->route->begin(exchange);
	if (!rc && !streams_body(exchange))
		rc = make_room(exchange, length);
	note_failure(exchange, rc);
	if (rc && !may_discard(exchange, length))
		return cut_short(exchange);
	peer_expect(exchange->peer, exchange->is_trusted && streams_body(exchange) ? PATIENCE_PIECE
										   : PATIENCE_BODY);
	return MHD_YES;
}

static enum MHD_Result take_piece(struct exchange *exchange, struct slice piece)
{
	if (exchange->is_refused) {
		exchange->discarded += piece.len;
	} else if (streams_body(exchange)) {
		peer_expect(exchange->peer, PATIENCE_UNBOUNDED);
		note_failure(exchange, exchange->route->receive(exchange, piece));
		peer_expect(exchange->peer, PATIENCE_PIECE);
	} else {
		note_failure(exchange, keep_piece(exchange, piece));
	}
	if (exchange->is_refused && exchange->is_trusted && streams_body(exchange))
		peer_expect(exchange->peer, PATIENCE_PIECE);
	return may_discard(exchange, exchange->discarded) ? MHD_YES : cut_short(exchange);
}

static enum MHD_Result answer(struct exchange *exchange)
{
	peer_expect(exchange->peer, PATIENCE_UNBOUNDED);
	if (!exchange->is_refused)
		note_failure(exchange, exchange->route->handle(exchange));
	note_answer(exchange);
	/* Or a stranger could hold the thread by reading nothing. */
	if (!exchange->is_trusted && !exchange->produce && !exchange->upgraded)
		peer_expect(exchange->peer, PATIENCE_STRANGER);
	return exchange->response ? MHD_queue_response(exchange->connection, exchange->status,
						       exchange->response)
				  : MHD_NO;
}

static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version, const char *body,
				  size_t *body_len, void **request)
{
	struct exchange *exchange = *request;
	struct slice piece = {(const uint8_t *)body, *body_len};

	(void)server;
	(void)connection;
	(void)path;
	(void)version;
	if (!exchange)
		return MHD_NO;
	if (!exchange->method) {
		exchange->method = method;
		return take_head(exchange);
	}
	*body_len = 0;
	return piece.len ? take_piece(exchange, piece) : answer(exchange);
}

int http_start(struct server *server, const struct http_options *options, struct err *err)
{
	const struct MHD_OptionItem tls[] = {
		{MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)options->certificate},
		{MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)options->key},
		{MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
		{MHD_OPTION_END, 0, NULL},
	};
	const struct MHD_OptionItem plain[] = {
		{MHD_OPTION_LISTEN_SOCKET, options->listener, NULL},
		{MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, NULL},
		{MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES, NULL},
		{MHD_OPTION_THREAD_STACK_SIZE, THREAD_STACK_BYTES, NULL},
		{MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, server},
		{MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)on_request_line, server},
		{MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, server},
		{options->key ? MHD_OPTION_ARRAY : MHD_OPTION_END, 0, (void *)tls},
		{MHD_OPTION_END, 0, NULL},
	};
	unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
			 MHD_ALLOW_UPGRADE | (options->key ? MHD_USE_TLS : 0);
	int rc = peers_start();

	if (rc)
		return err_sys(err, rc, "cannot start a thread");
	if (MHD_start_daemon(flags, 0, NULL, NULL, on_request, server, MHD_OPTION_ARRAY, plain,
			     MHD_OPTION_END))
		return 0;
	return err_set(err, EINVAL, "cannot start the HTTP server%s",
		       options->key ? " (the certificate and its key must be PEM, and match)" : "");
}
