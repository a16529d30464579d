/* What an inspector takes from the secrets. */
#pragma once

#include <openssl/ssl.h>

#include "tools/gateway/secrets.h"
#include "vmm/net/address.h"
#include "vmm/net/settings.h"

/* Where one connection leads, which decides the secrets that it may use. */
struct secret_scope {
	struct secrets *secrets;
	struct host_name host;
	uint16_t port;
	uint64_t used; /* placeholders swapped and headers set in requests that were sent */
};

bool secrets_apply(const struct secret_scope *scope);

/*
 * Appends `text` to a wiped buffer, with values in place of the scope's placeholders, and returns
 * how many those were. -ENOKEY if one has no value; -E2BIG once `out` is longer than `limit`.
 */
MUST_CHECK int secrets_swap(const struct secret_scope *scope, struct slice text, struct buf *out,
			    size_t limit, struct err *err);

/* It lasts until the secrets are configured anew. Of two with one name, the later counts. */
struct header_set {
	size_t count;
	const struct secret *header[NET_MAX_SECRETS];
};

/* Those of the narrowest host that matches. */
struct header_set secrets_headers(const struct secret_scope *scope);
/* Whether it has that header, or one that a server could take for it. */
bool header_set_has(const struct header_set *set, struct slice name);
/* Appends its lines to a wiped buffer, and returns their number. -ENOKEY if one has no value. */
MUST_CHECK int header_set_write(const struct header_set *set, struct buf *out, struct err *err);

/* One context serves every session, because making it is slow. Borrowed, or NULL. */
SSL_CTX *secrets_tls_context(struct secrets *secrets);
/* Gives a session with the guest a certificate for the host, and its key. */
MUST_CHECK bool secrets_pose_as_host(const struct secret_scope *scope, SSL *session);
/* Makes a session with the server accept only the host. */
MUST_CHECK bool secrets_expect_host(const struct secret_scope *scope, SSL *session);
