/* The fuzzers use this too, so it aborts where a test would assert. */
#include "tests/unit/inspect_rig.h"

#include <openssl/err.h>

#include "tools/gateway/authority.h"
#include "tools/gateway/authority_sign.h"
#include "tools/gateway/tls_util.h"
#include "vmm/net/settings.h"

#define must(condition) ((condition) ? (void)0 : abort())

/* Made once, because that is slow. */
static struct {
	struct secrets *secrets;
	struct buf gateway_pem, server_pem;
	struct authority of_gateway, of_servers;
	SSL_CTX *context;
} shared;

static void make_authority(struct authority *authority, struct buf *pem)
{
	struct err err;

	must(!authority_generate(pem, &err));
	buf_append(pem, "", 1);
	must(!authority_load(authority, (char *)pem->data, (char *)pem->data, &err));
}

struct secrets *rig_secrets(void)
{
	struct err err;

	if (shared.secrets)
		return shared.secrets;
	must(!setenv("SSL_CERT_FILE", "/dev/null", 1) && !secrets_create(&shared.secrets, &err));
	make_authority(&shared.of_gateway, &shared.gateway_pem);
	make_authority(&shared.of_servers, &shared.server_pem);
	shared.context = SSL_CTX_new(TLS_method());
	must(X509_STORE_add_cert(SSL_CTX_get_cert_store(shared.context),
				 shared.of_gateway.certificate));
	rig_configure_default();
	return shared.secrets;
}

const char *rig_server_authority(void)
{
	rig_secrets();
	return (const char *)shared.server_pem.data;
}

static void put_secret(struct buf *out, uint16_t tag, const char *name, uint16_t part,
		       const char *text)
{
	size_t begun = put_begin(out, tag);

	put_str(out, SECRET_NAME, name);
	put_str(out, part, text);
	put_end(out, begun);
}

int rig_configure(const char *host, const char *value, const char *ca, struct err *err)
{
	struct secrets *secrets = rig_secrets();
	SCOPED_BUF settings = {0};
	SCOPED_BUF grants = {0};

	put_secret(&settings, SETTING_SECRET, "KEY", SECRET_HOST, host);
	put_secret(&settings, SETTING_SECRET, "OTHER", SECRET_HOST, OTHER_SITE);
	put_str(&settings, SETTING_CA, ca ? ca : rig_server_authority());
	put_secret(&grants, GRANT_SECRET, "KEY", SECRET_VALUE, value);
	put_secret(&grants, GRANT_SECRET, "OTHER", SECRET_VALUE, "other-value");
	put_str(&grants, GRANT_CERTIFICATE, (char *)shared.gateway_pem.data);
	put_str(&grants, GRANT_KEY, (char *)shared.gateway_pem.data);
	return secrets_configure(secrets, buf_slice(&settings), buf_slice(&grants), err);
}

void rig_configure_default(void)
{
	struct err err;

	must(!rig_configure(SECRET_SITE, KEY_VALUE, NULL, &err));
}

static bool admit(void *context, const char *name)
{
	struct rig *rig = context;
	const char *rest = strchr(name, '.');
	bool is_allowed = rest && !strcmp(rest, ".allowed.test");

	++*(is_allowed ? &rig->admitted : &rig->denied);
	return is_allowed;
}

static void hear(struct peer *peer, const void *data, size_t len)
{
	buf_append(&peer->heard, data, len);
	buf_printf(&peer->heard, "%s", "");
}

void rig_open(struct rig *rig, uint16_t port)
{
	*rig = (struct rig){.inspector = inspect_create(rig_secrets(), port, admit, rig),
			    .step = SIZE_MAX};
	must(rig->inspector);
	hear(&rig->guest, NULL, 0);
	hear(&rig->server, NULL, 0);
}

void rig_close(struct rig *rig)
{
	inspect_destroy(rig->inspector);
	SSL_free(rig->guest.session);
	SSL_free(rig->server.session);
	buf_free(&rig->guest.heard);
	buf_free(&rig->server.heard);
	buf_free(&rig->to_guest);
	buf_free(&rig->to_server);
}

SSL *rig_client(const char *name)
{
	rig_secrets();

	SSL *session = tls_session(shared.context);

	SSL_set_connect_state(session);
	SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
	X509_VERIFY_PARAM_set_flags(SSL_get0_param(session), X509_V_FLAG_X509_STRICT);
	must(!name || (SSL_set_tlsext_host_name(session, name) && SSL_set1_host(session, name)));
	return session;
}

SSL *rig_server(const char *name)
{
	rig_secrets();

	SSL *session = tls_session(shared.context);
	struct host_name parsed;

	must(!host_name_parse(slice_of_str(name), &parsed));

	X509 *leaf = authority_leaf(&shared.of_servers, &parsed);

	must(SSL_use_cert_and_key(session, leaf, shared.of_servers.leaf_key, NULL, 1));
	SSL_set_accept_state(session);
	return session;
}

void rig_hello(struct buf *out, const char *name, size_t padding, size_t record_bytes)
{
	SSL *client = rig_client(NULL);
	SCOPED_BUF protocols = {0};
	SCOPED_BUF wire = {0};
	SCOPED_BUF message = {0};

	while (protocols.len < padding)
		buf_printf(&protocols, "\x1f%031zu", protocols.len);
	must(!SSL_set_alpn_protos(client, protocols.data, protocols.len));
	must(!name || SSL_set_tlsext_host_name(client, name));
	SSL_do_handshake(client);
	tls_drain(SSL_get_wbio(client), &wire);
	SSL_free(client);
	for (size_t at = 0, len; at < wire.len; at += SSL3_RT_HEADER_LENGTH + len) {
		len = wire.data[at + 3] << 8 | wire.data[at + 4];
		buf_append(&message, wire.data + at + SSL3_RT_HEADER_LENGTH, len);
	}
	for (size_t at = 0, len; at < message.len; at += len) {
		len = min_u64(record_bytes, message.len - at);
		buf_append(out, (uint8_t[]){SSL3_RT_HANDSHAKE, 3, 1, len >> 8, len},
			   SSL3_RT_HEADER_LENGTH);
		buf_append(out, message.data + at, len);
	}
}

static struct inspect_output output(struct rig *rig)
{
	return (struct inspect_output){&rig->to_server, &rig->to_guest};
}

static void feed(struct rig *rig, const struct peer *from, struct slice bytes)
{
	do {
		struct slice piece = {bytes.data, min_u64(bytes.len, rig->step)};

		if (rig->result == INSPECT_REFUSED || rig->result == INSPECT_FAILED)
			return;
		rig->result = (from == &rig->guest ? inspect_from_guest : inspect_from_server)(
			rig->inspector, piece, output(rig), &rig->err);
		bytes.len -= piece.len;
		if (bytes.len)
			bytes.data += piece.len;
	} while (bytes.len);
}

/* Gives a peer its bytes, and the inspector the peer's. False if there were none of those. */
static bool run_peer(struct rig *rig, struct peer *peer, struct buf *incoming)
{
	SCOPED_BUF outgoing = {0};
	char plain[4096];
	int len;

	if (!peer->session) {
		hear(peer, incoming->data, incoming->len);
		incoming->len = 0;
		return false;
	}
	must(tls_feed(peer->session, buf_slice(incoming)));
	incoming->len = 0;
	ERR_clear_error();
	while ((len = SSL_read(peer->session, plain, sizeof(plain))) > 0)
		hear(peer, plain, len);
	peer->last_error = SSL_get_error(peer->session, len);
	if (peer == &rig->guest && inspect_state(rig->inspector).guest_must_wait)
		return false;
	tls_drain(SSL_get_wbio(peer->session), &outgoing);
	if (outgoing.len)
		feed(rig, peer, buf_slice(&outgoing));
	return outgoing.len;
}

enum inspect_result rig_settle(struct rig *rig)
{
	for (bool is_busy = true; is_busy;) {
		is_busy = run_peer(rig, &rig->guest, &rig->to_guest);
		is_busy |= run_peer(rig, &rig->server, &rig->to_server);
	}
	return rig->result;
}

enum inspect_result rig_send(struct rig *rig, struct peer *from, struct slice bytes)
{
	if (from->session && bytes.len)
		SSL_write(from->session, bytes.data, (int)bytes.len);
	else
		feed(rig, from, bytes);
	return rig_settle(rig);
}

enum inspect_result rig_release(struct rig *rig)
{
	inspect_release(rig->inspector, output(rig));
	if (rig->result == INSPECT_UNNAMED)
		rig->result = INSPECT_GOING;
	return rig_settle(rig);
}

void rig_refuse(struct rig *rig)
{
	inspect_refuse(rig->inspector, output(rig));
	rig->result = INSPECT_REFUSED;
	rig_settle(rig);
}
