#include "tools/gateway/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "tools/gateway/authority_sign.h"
#include "tools/gateway/tls_util.h"
#include "vmm/base/fd.h"

/* Both begin in the past, because a guest's clock may be behind. */
#define AUTHORITY_DAYS_BEFORE 365
#define AUTHORITY_DAYS_AFTER 7305
#define LEAF_DAYS_BEFORE 90
#define LEAF_DAYS_AFTER 300
#define LEAF_REUSE_SECONDS 86400

static EVP_PKEY *generate_key(void)
{
	return EVP_EC_gen("P-256");
}

static uint64_t random_serial(void)
{
	uint64_t serial;

	random_bytes(&serial, sizeof(serial));
	return serial | 1;
}

static bool add_name(X509 *certificate, const char *part, const char *text)
{
	return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), part, MBSTRING_ASC,
					  (const uint8_t *)text, -1, -1, 0);
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
	X509V3_CTX context = {0};

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);

	X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
	bool added = extension && X509_add_ext(certificate, extension, -1);

	X509_EXTENSION_free(extension);
	return added;
}

static bool begin(X509 *certificate, EVP_PKEY *key, int days_before, int days_after)
{
	return X509_set_version(certificate, X509_VERSION_3) &&
	       ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_serial()) &&
	       X509_time_adj_ex(X509_getm_notBefore(certificate), -days_before, 0, NULL) &&
	       X509_time_adj_ex(X509_getm_notAfter(certificate), days_after, 0, NULL) &&
	       X509_set_pubkey(certificate, key) && add_name(certificate, "O", "vmm");
}

/* Strict verifiers want both key identifiers. */
static bool sign(X509 *certificate, X509 *issuer, EVP_PKEY *issuer_key)
{
	return X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
	       add_extension(certificate, issuer, NID_subject_key_identifier, "hash") &&
	       add_extension(certificate, issuer, NID_authority_key_identifier, "keyid:always") &&
	       X509_sign(certificate, issuer_key, EVP_sha256());
}

static bool make_authority(X509 *root, EVP_PKEY *key)
{
	char name[64];

	/* Verifiers find an issuer by name, so no two stores' authorities share one. */
	snprintf(name, sizeof(name), "vmm sandbox authority %016llx",
		 (unsigned long long)random_serial());
	return begin(root, key, AUTHORITY_DAYS_BEFORE, AUTHORITY_DAYS_AFTER) &&
	       add_name(root, "CN", name) &&
	       add_extension(root, root, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
	       add_extension(root, root, NID_key_usage, "critical,keyCertSign,cRLSign") &&
	       sign(root, root, key);
}

int authority_generate(struct buf *pem, struct err *err)
{
	int rc = tls_library_init(err);

	if (rc)
		return rc;

	EVP_PKEY *key = generate_key();
	X509 *root = X509_new();
	BIO *text = BIO_new(BIO_s_mem());

	if (key && root && text && make_authority(root, key) && PEM_write_bio_X509(text, root) &&
	    PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL))
		tls_drain(text, pem);
	else
		rc = err_set(err, EIO, "cannot make a certificate authority: %s", tls_reason());
	if (!rc && pem->failed)
		rc = err_sys(err, ENOMEM, "cannot make a certificate authority");
	BIO_free(text);
	X509_free(root);
	EVP_PKEY_free(key);
	return rc;
}

int authority_load(struct authority *authority, const char *certificate, const char *key,
		   struct err *err)
{
	BIO *certificate_text = BIO_new_mem_buf(certificate, -1);
	BIO *key_text = BIO_new_mem_buf(key, -1);

	if (certificate_text && key_text) {
		authority->certificate = PEM_read_bio_X509(certificate_text, NULL, NULL, NO_PROMPT);
		authority->key = PEM_read_bio_PrivateKey(key_text, NULL, NULL, NO_PROMPT);
	}
	BIO_free(certificate_text);
	BIO_free(key_text);
	if (!authority->certificate || !authority->key ||
	    !X509_check_private_key(authority->certificate, authority->key))
		return err_set(err, EINVAL,
			       "cannot use secrets: the store's certificate authority is missing "
			       "or damaged: %s",
			       tls_reason());
	return 0;
}

void authority_free(struct authority *authority)
{
	for (size_t i = 0; i < ARRAY_LEN(authority->leaves); i++)
		X509_free(authority->leaves[i].certificate);
	X509_free(authority->certificate);
	EVP_PKEY_free(authority->key);
	EVP_PKEY_free(authority->leaf_key);
	*authority = (struct authority){0};
}

static bool make_leaf(X509 *leaf, const struct authority *authority, const char *name)
{
	X509 *root = authority->certificate;
	char alternative[sizeof("DNS:") + HOST_NAME_BYTES];

	snprintf(alternative, sizeof(alternative), "DNS:%s", name);
	return begin(leaf, authority->leaf_key, LEAF_DAYS_BEFORE, LEAF_DAYS_AFTER) &&
	       (strlen(name) > ub_common_name || add_name(leaf, "CN", name)) &&
	       add_extension(leaf, root, NID_subject_alt_name, alternative) &&
	       add_extension(leaf, root, NID_basic_constraints, "critical,CA:FALSE") &&
	       add_extension(leaf, root, NID_key_usage, "critical,digitalSignature") &&
	       add_extension(leaf, root, NID_ext_key_usage, "serverAuth") &&
	       sign(leaf, root, authority->key);
}

X509 *authority_leaf(struct authority *authority, const struct host_name *name)
{
	time_t now = time(NULL);

	for (size_t i = 0; i < ARRAY_LEN(authority->leaves); i++) {
		struct leaf *leaf = &authority->leaves[i];

		if (leaf->certificate && !strcmp(leaf->name.text, name->text) &&
		    (uint64_t)(now - leaf->signed_at) < LEAF_REUSE_SECONDS)
			return leaf->certificate;
	}
	if (!authority->leaf_key)
		authority->leaf_key = generate_key();

	X509 *certificate = X509_new();
	struct leaf *oldest = &authority->leaves[authority->oldest_leaf];

	if (!certificate || !authority->leaf_key ||
	    !make_leaf(certificate, authority, name->text)) {
		X509_free(certificate);
		return NULL;
	}
	X509_free(oldest->certificate);
	*oldest = (struct leaf){*name, certificate, now};
	authority->oldest_leaf = (authority->oldest_leaf + 1) % ARRAY_LEN(authority->leaves);
	return certificate;
}
