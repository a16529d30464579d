/*
 * The two handshakes run side by side. Neither end is read until the other can be written to, so
 * nothing of a request is even decrypted before the server has been verified, or has failed to be.
 */
#include "tools/gateway/tls.h"

#include <openssl/err.h>

#include "tools/gateway/tls_util.h"

/* What a server may send while the guest has yet to finish its handshake. */
#define MAX_EARLY_BYTES (64 * KIB)

static const uint8_t only_http_1_1[] = "\x08http/1.1";

static int choose_protocol(SSL *session, const uint8_t **chosen, uint8_t *chosen_len,
			   const uint8_t *offered, unsigned offered_len, void *unused)
{
	(void)session;
	(void)unused;
	if (SSL_select_next_proto((uint8_t **)chosen, chosen_len, only_http_1_1,
				  sizeof(only_http_1_1) - 1, offered,
				  offered_len) != OPENSSL_NPN_NEGOTIATED)
		return SSL_TLSEXT_ERR_ALERT_FATAL;
	return SSL_TLSEXT_ERR_OK;
}

int tls_bridge_start(struct tls_bridge *bridge, struct http_filter *filter, struct err *err)
{
	const struct secret_scope *scope = filter->scope;
	SSL_CTX *context = secrets_tls_context(scope->secrets);

	ERR_clear_error();

	SSL *guest = tls_session(context), *server = tls_session(context);

	*bridge = (struct tls_bridge){
		.guest.session = guest, .server.session = server, .filter = filter};
	if (!guest || !server || !secrets_pose_as_host(scope, guest) ||
	    !secrets_expect_host(scope, server) ||
	    SSL_set_alpn_protos(server, only_http_1_1, sizeof(only_http_1_1) - 1))
		return err_set(err, EIO, "cannot set up TLS for %s: %s", scope->host.text,
			       tls_reason());
	SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
	SSL_set_accept_state(guest);
	SSL_set_connect_state(server);
	return 0;
}

void tls_bridge_free(struct tls_bridge *bridge)
{
	SSL_free(bridge->guest.session);
	SSL_free(bridge->server.session);
	wiped_free(&bridge->requests);
}

static int broken(const struct tls_bridge *bridge, const struct tls_end *end, struct err *err)
{
	return err_set(
		err, EPROTO, "TLS with %s%s failed: %s",
		end == &bridge->guest ? "the guest for " : "", bridge->filter->scope->host.text,
		ERR_peek_error() || !end->stream_ended ? tls_reason() : "it closed the connection");
}

/* False if the handshake has failed. */
static bool shake_hands(struct tls_end *end)
{
	if (end->is_ready)
		return true;
	ERR_clear_error();

	int rc = SSL_do_handshake(end->session);

	end->is_ready = rc == 1;
	return end->is_ready ||
	       (SSL_get_error(end->session, rc) == SSL_ERROR_WANT_READ && !end->stream_ended);
}

static void give_up_on_server(struct tls_bridge *bridge)
{
	long verified = SSL_get_verify_result(bridge->server.session);
	struct err why;

	if (verified == X509_V_OK)
		ignore_failure(broken(bridge, &bridge->server, &why));
	else
		err_format(&why, 0,
			   "cannot verify the certificate of %s: %s (if it has a private "
			   "authority, name that with --ca)",
			   bridge->filter->scope->host.text,
			   X509_verify_cert_error_string(verified));
	http_doom(bridge->filter, &why);
}

static bool write_plain(struct tls_end *to, struct slice bytes)
{
	size_t written;

	ERR_clear_error();
	return !bytes.len || to->is_written_out ||
	       SSL_write_ex(to->session, bytes.data, bytes.len, &written);
}

/* Returns how many bytes it read, or -1. At the end of the stream, sets `is_read_out`. */
static int read_plain(struct tls_end *from, uint8_t plain[static SSL3_RT_MAX_PLAIN_LENGTH])
{
	ERR_clear_error();

	int len = SSL_read(from->session, plain, SSL3_RT_MAX_PLAIN_LENGTH);

	if (len > 0)
		return len;

	int cause = SSL_get_error(from->session, len);

	if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_ZERO_RETURN)
		return -1;
	from->said_goodbye = cause == SSL_ERROR_ZERO_RETURN;
	from->is_read_out = from->said_goodbye || from->stream_ended;
	return 0;
}

static void flush(struct tls_end *end, struct buf *out)
{
	tls_drain(SSL_get_wbio(end->session), end->is_written_out ? NULL : out);
}

static void finish(struct tls_end *end, bool with_goodbye, struct buf *out)
{
	if (with_goodbye && !end->is_written_out)
		SSL_shutdown(end->session);
	flush(end, out);
	end->is_written_out = true;
}

static int relay_responses(struct tls_bridge *bridge, struct buf *to_guest, struct err *err)
{
	struct tls_end *server = &bridge->server;
	uint8_t plain[SSL3_RT_MAX_PLAIN_LENGTH];

	while (!server->is_read_out) {
		int len = read_plain(server, plain);

		if (len < 0)
			return broken(bridge, server, err);
		if (!len && !server->is_read_out)
			return 0;
		if (!write_plain(&bridge->guest, (struct slice){plain, len}))
			return broken(bridge, &bridge->guest, err);
		http_watch_server(bridge->filter, (struct slice){plain, len}, &bridge->requests);
	}
	finish(&bridge->guest, server->said_goodbye, to_guest);
	return 0;
}

static int send_requests(struct tls_bridge *bridge, struct err *err)
{
	struct buf *requests = &bridge->requests;

	if (requests->failed)
		return err_sys(err, ENOMEM, "cannot pass a request on");
	if (!requests->len)
		return 0;

	bool sent = bridge->server.is_ready && write_plain(&bridge->server, buf_slice(requests));

	explicit_bzero(requests->data, requests->len);
	requests->len = 0;
	return sent ? 0 : broken(bridge, &bridge->server, err);
}

static int relay_requests(struct tls_bridge *bridge, struct buf *to_server, struct err *err)
{
	struct tls_end *guest = &bridge->guest;
	uint8_t plain[SSL3_RT_MAX_PLAIN_LENGTH];
	int rc;

	while (!(rc = send_requests(bridge, err)) && !guest->is_read_out &&
	       !http_must_wait(bridge->filter)) {
		int len = read_plain(guest, plain);

		if (len < 0)
			return broken(bridge, guest, err);
		if (!len && !guest->is_read_out)
			break;
		http_from_guest(bridge->filter, (struct slice){plain, len}, &bridge->requests);
	}
	if (!rc && bridge->server.is_ready && http_is_done_with_server(bridge->filter))
		finish(&bridge->server, guest->said_goodbye, to_server);
	return rc;
}

static int pump(struct tls_bridge *bridge, struct inspect_output out, struct err *err)
{
	const struct http_filter *filter = bridge->filter;
	int rc = 0;

	if (!filter->is_doomed && !shake_hands(&bridge->server))
		give_up_on_server(bridge);
	if (!shake_hands(&bridge->guest))
		return broken(bridge, &bridge->guest, err);
	if (bridge->guest.is_ready && bridge->server.is_ready)
		rc = relay_responses(bridge, out.to_guest, err);
	if (!rc && bridge->guest.is_ready && (bridge->server.is_ready || filter->is_doomed))
		rc = relay_requests(bridge, out.to_server, err);
	return rc;
}

static int accept_bytes(struct tls_bridge *bridge, struct tls_end *from, struct slice bytes,
			struct err *err)
{
	bool is_server = from == &bridge->server;

	from->stream_ended |= !bytes.len;
	if (from->is_read_out || (is_server && bridge->filter->is_doomed))
		return 0;
	if (is_server && BIO_ctrl_pending(SSL_get_rbio(from->session)) > MAX_EARLY_BYTES)
		return err_set(err, EPROTO, "%s sent too much before any request",
			       bridge->filter->scope->host.text);
	return tls_feed(from->session, bytes) ? 0 : err_sys(err, ENOMEM, "cannot hold TLS records");
}

enum inspect_result tls_bridge_feed(struct tls_bridge *bridge, struct tls_end *from,
				    struct slice bytes, struct inspect_output out, struct err *err)
{
	int rc = accept_bytes(bridge, from, bytes, err);

	if (!rc)
		rc = pump(bridge, out, err);
	flush(&bridge->guest, out.to_guest);
	/* An alert might make the server reset the connection before the guest has been told. */
	flush(&bridge->server, bridge->filter->is_doomed ? NULL : out.to_server);
	if (rc) {
		finish(&bridge->guest, false, out.to_guest);
		return INSPECT_FAILED;
	}

	enum inspect_result result = http_result(bridge->filter);

	if (result == INSPECT_FAILED)
		*err = bridge->filter->why;
	return result;
}

void tls_bridge_refuse(struct tls_bridge *bridge, struct buf *to_guest)
{
	SCOPED_BUF text = {0};

	if (bridge->guest.is_ready)
		http_write_refusal(bridge->filter, &text);
	finish(&bridge->guest, text.len && write_plain(&bridge->guest, buf_slice(&text)), to_guest);
}

struct inspect_state tls_bridge_state(const struct tls_bridge *bridge)
{
	const struct http_filter *filter = bridge->filter;
	bool awaits_server = !bridge->server.is_ready && !filter->is_doomed;

	return (struct inspect_state){
		.guest_must_wait =
			bridge->guest.is_ready && (awaits_server || http_must_wait(filter)),
		.is_incomplete = !bridge->guest.is_ready || http_is_incomplete(filter),
		.explains_server = !bridge->server.is_ready,
		.done_with_server = bridge->server.is_written_out,
		.done_with_guest = bridge->guest.is_written_out,
	};
}
