/* An authority in use: it signs a certificate for each host whose TLS is ended here. */
#pragma once

#include <openssl/x509.h>

#include "vmm/base/err.h"
#include "vmm/net/address.h"

#define AUTHORITY_CACHED_LEAVES 32

struct leaf {
	struct host_name name;
	X509 *certificate;
	time_t signed_at;
};

/* Zero-initialise it. All leaves share one key. */
struct authority {
	X509 *certificate;
	EVP_PKEY *key, *leaf_key;
	struct leaf leaves[AUTHORITY_CACHED_LEAVES];
	size_t oldest_leaf;
};

/* Both are PEM. The caller frees `authority` even after a failure. */
MUST_CHECK int authority_load(struct authority *authority, const char *certificate, const char *key,
			      struct err *err);
void authority_free(struct authority *authority);
/* Borrowed until the next call. NULL if OpenSSL fails. */
X509 *authority_leaf(struct authority *authority, const struct host_name *name);
