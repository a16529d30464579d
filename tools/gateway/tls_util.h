/* What the files that use OpenSSL, or handle secrets, share. */
#pragma once

#include <openssl/ssl.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

/* A passphrase for PEM readers, which would otherwise ask a terminal for one. */
#define NO_PROMPT ((void *)"")

/* After it, OpenSSL opens no path. */
MUST_CHECK int tls_library_init(struct err *err);
/* Why OpenSSL last failed. Empties its queue of errors. */
const char *tls_reason(void);

/* A session over memory BIOs, or NULL. */
SSL *tls_session(SSL_CTX *context);
MUST_CHECK bool tls_feed(SSL *session, struct slice bytes);
/* Empties a memory BIO. `out` may be NULL. */
void tls_drain(BIO *from, struct buf *out);

/* As buf_reserve, buf_append and buf_free, but they leave no copy in freed memory. */
uint8_t *wiped_reserve(struct buf *buf, size_t len);
void wiped_append(struct buf *buf, const void *data, size_t len);
void wiped_free(struct buf *buf);

#define SCOPED_WIPED_BUF __attribute__((cleanup(wiped_free))) struct buf
