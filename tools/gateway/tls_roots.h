/* The roots against which a secret's host is verified: the host's own, and those of --ca. */
#pragma once

#include <openssl/x509.h>

#include "vmm/base/err.h"

struct roots {
	int bundle; /* the host's, until it has been read; or -1 */
	STACK_OF(X509) * of_host, *added;
	X509_STORE *store;
};

/* A host with no bundle is no error: --ca may be all that is needed. */
void roots_open(struct roots *roots);
void roots_close(struct roots *roots);
/* Replaces those of --ca. `pem` may be NULL. A failure changes nothing. */
MUST_CHECK int roots_set_added(struct roots *roots, const char *pem, struct err *err);
/* Borrowed, or NULL. The first call is slow. */
X509_STORE *roots_store(struct roots *roots);
