#include "tools/gateway/hello.h"

#include <openssl/err.h>

#include "tools/gateway/tls_util.h"

static size_t length_at(const uint8_t *at)
{
	return (size_t)at[0] << 8 | at[1];
}

/* RFC 6066 section 3, with exactly one name: a server might choose another of several. */
static bool read_name(SSL *session, struct host_name *name)
{
	const uint8_t *list;
	size_t len;

	return SSL_client_hello_get0_ext(session, TLSEXT_TYPE_server_name, &list, &len) &&
	       len > 5 && length_at(list) == len - 2 && list[2] == TLSEXT_NAMETYPE_host_name &&
	       length_at(list + 3) == len - 5 &&
	       !host_name_parse((struct slice){list + 5, len - 5}, name);
}

static int on_hello(SSL *session, int *alert, void *unused)
{
	struct hello *hello = SSL_get_app_data(session);

	(void)alert;
	(void)unused;
	/* The context's other sessions are real handshakes. */
	if (!hello)
		return SSL_CLIENT_HELLO_SUCCESS;
	hello->verdict = read_name(session, &hello->name) ? HELLO_NAMED : HELLO_UNNAMED;
	return SSL_CLIENT_HELLO_RETRY;
}

static bool start(struct hello *hello, SSL_CTX *context)
{
	hello->reader = tls_session(context);
	if (!hello->reader)
		return false;
	SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
	return SSL_set_app_data(hello->reader, hello);
}

enum hello_verdict hello_read(struct hello *hello, SSL_CTX *context, struct slice bytes)
{
	bytes.len = min_u64(bytes.len, HELLO_MAX_BYTES - hello->seen);

	/* OpenSSL would wait for the whole of the record's header before it looked. */
	bool is_other_protocol = hello->seen <= 1 && hello->seen + bytes.len > 1 &&
				 bytes.data[1 - hello->seen] != SSL3_VERSION_MAJOR;

	hello->seen += bytes.len;
	if (is_other_protocol || (!hello->reader && !start(hello, context)) ||
	    !tls_feed(hello->reader, bytes))
		return HELLO_UNNAMED;
	ERR_clear_error();

	bool wants_more =
		SSL_get_error(hello->reader, SSL_accept(hello->reader)) == SSL_ERROR_WANT_READ;

	if (hello->verdict == HELLO_INCOMPLETE && (!wants_more || hello->seen == HELLO_MAX_BYTES))
		return HELLO_UNNAMED;
	return hello->verdict;
}

void hello_free(struct hello *hello)
{
	SSL_free(hello->reader);
	hello->reader = NULL;
}
