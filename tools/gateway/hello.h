/* Finds the host that a TLS client's first message names. */
#pragma once

#include <openssl/ssl.h>

#include "vmm/net/address.h"

#define HELLO_FIRST_BYTE SSL3_RT_HANDSHAKE
#define HELLO_MAX_BYTES (64 * KIB) /* with the records' headers */

enum hello_verdict {
	HELLO_INCOMPLETE,
	HELLO_NAMED,
	HELLO_UNNAMED,
};

/* Zero-initialise it, and do not move it. */
struct hello {
	SSL *reader;
	size_t seen;
	enum hello_verdict verdict;
	struct host_name name;
};

/* Takes the next bytes, for as long as the verdict is HELLO_INCOMPLETE. */
enum hello_verdict hello_read(struct hello *hello, SSL_CTX *context, struct slice bytes);
void hello_free(struct hello *hello);
