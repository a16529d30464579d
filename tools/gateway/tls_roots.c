#include "tools/gateway/tls_roots.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "tools/gateway/tls_util.h"
#include "vmm/base/fd.h"

#define BUNDLE_MAX_BYTES (16 * MIB)

static int open_bundle(void)
{
	const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	const char *chosen = getenv(X509_get_default_cert_file_env());
	const char *const usual[] = {
		X509_get_default_cert_file(),
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem",
		"/etc/ssl/cert.pem",
	};
	int fd = -1;

	/* Falling back from a chosen file would trust more than the user meant to. */
	if (chosen && *chosen)
		return open(chosen, flags);
	for (size_t i = 0; fd < 0 && i < ARRAY_LEN(usual); i++)
		fd = open(usual[i], flags);
	return fd;
}

void roots_open(struct roots *roots)
{
	*roots = (struct roots){.bundle = open_bundle()};
}

void roots_close(struct roots *roots)
{
	fd_close(&roots->bundle);
	sk_X509_pop_free(roots->of_host, X509_free);
	sk_X509_pop_free(roots->added, X509_free);
	X509_STORE_free(roots->store);
}

/* Skips the certificates that it cannot read, and says whether there were any. */
static STACK_OF(X509) * read_certificates(struct slice pem, bool *is_damaged)
{
	STACK_OF(X509) *all = sk_X509_new_null();
	BIO *text = all && pem.len ? BIO_new_mem_buf(pem.data, (int)pem.len) : NULL;

	*is_damaged = false;
	for (size_t left = pem.len + 1; text && BIO_ctrl_pending(text) < left;) {
		left = BIO_ctrl_pending(text);
		ERR_clear_error();

		X509 *one = PEM_read_bio_X509_AUX(text, NULL, NULL, NO_PROMPT);

		if (!one && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
			break;
		if (!one || !sk_X509_push(all, one)) {
			X509_free(one);
			*is_damaged = true;
		}
	}
	ERR_clear_error();
	BIO_free(text);
	return all;
}

int roots_set_added(struct roots *roots, const char *pem, struct err *err)
{
	bool is_damaged = false;
	STACK_OF(X509) *added = pem ? read_certificates(slice_of_str(pem), &is_damaged) : NULL;

	if (pem && (is_damaged || sk_X509_num(added) <= 0)) {
		sk_X509_pop_free(added, X509_free);
		return err_set(err, EINVAL,
			       "--ca: the file holds %s certificate (give one in PEM form, which "
			       "starts with -----BEGIN CERTIFICATE-----)",
			       is_damaged ? "a damaged" : "no");
	}
	sk_X509_pop_free(roots->added, X509_free);
	X509_STORE_free(roots->store);
	roots->added = added;
	roots->store = NULL;
	return 0;
}

static bool trust(X509_STORE *store, STACK_OF(X509) * certificates)
{
	for (int i = 0; i < sk_X509_num(certificates); i++)
		if (!X509_STORE_add_cert(store, sk_X509_value(certificates, i)))
			return false;
	return true;
}

X509_STORE *roots_store(struct roots *roots)
{
	if (roots->bundle >= 0) {
		SCOPED_BUF pem = {0};
		bool is_damaged;

		if (fd_read_to_end(roots->bundle, &pem, BUNDLE_MAX_BYTES) >= 0)
			roots->of_host = read_certificates(buf_slice(&pem), &is_damaged);
		fd_close(&roots->bundle);
	}
	if (!roots->store) {
		X509_STORE *store = X509_STORE_new();

		if (store && trust(store, roots->of_host) && trust(store, roots->added))
			roots->store = store;
		else
			X509_STORE_free(store);
	}
	return roots->store;
}
