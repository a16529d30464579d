#include "tools/gateway/tls_util.h"

#include <openssl/err.h>

int tls_library_init(struct err *err)
{
	/* The first gmtime_r reads the time zone's file, although it has no use for it. */
	tzset();
	if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL))
		return err_set(err, EIO, "cannot start OpenSSL");
	return 0;
}

const char *tls_reason(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_error());

	ERR_clear_error();
	return reason ? reason : "OpenSSL gave no reason";
}

SSL *tls_session(SSL_CTX *context)
{
	SSL *session = context ? SSL_new(context) : NULL;

	if (!session)
		return NULL;
	SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	if (SSL_get_rbio(session) && SSL_get_wbio(session))
		return session;
	SSL_free(session);
	return NULL;
}

bool tls_feed(SSL *session, struct slice bytes)
{
	size_t written;

	return !bytes.len || BIO_write_ex(SSL_get_rbio(session), bytes.data, bytes.len, &written);
}

void tls_drain(BIO *from, struct buf *out)
{
	char *data;
	long len = BIO_get_mem_data(from, &data);

	if (len <= 0)
		return;
	if (out)
		buf_append(out, data, (size_t)len);
	(void)BIO_reset(from);
}

uint8_t *wiped_reserve(struct buf *buf, size_t len)
{
	if (buf->data && !buf->failed && len > buf->capacity - buf->len) {
		struct buf larger = {0};

		if (!buf_reserve(&larger, max_u64(buf->len + len, buf->capacity * 2))) {
			buf->failed = true;
			return NULL;
		}
		buf_append(&larger, buf->data, buf->len);
		wiped_free(buf);
		*buf = larger;
	}
	return buf_reserve(buf, len);
}

void wiped_append(struct buf *buf, const void *data, size_t len)
{
	if (len && wiped_reserve(buf, len))
		buf_append(buf, data, len);
}

void wiped_free(struct buf *buf)
{
	if (buf->data)
		explicit_bzero(buf->data, buf->len);
	buf_free(buf);
}
