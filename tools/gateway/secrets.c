#include "tools/gateway/secrets.h"

#include <ctype.h>
#include <openssl/x509v3.h>

#include "tools/gateway/authority_sign.h"
#include "tools/gateway/secrets_use.h"
#include "tools/gateway/tls_roots.h"
#include "tools/gateway/tls_util.h"
#include "vmm/net/rule.h"
#include "vmm/net/settings.h"

struct secret {
	struct buf name;
	struct buf placeholder, header; /* it has one of the two */
	size_t precedence;              /* a header's; the narrower its host, the higher */
	struct buf value;               /* empty if it has none */
	struct rules hosts;
};

/* What one secrets_configure replaces. */
struct vault {
	struct secret secrets[NET_MAX_SECRETS];
	size_t count;
	struct authority authority;
};

struct secrets {
	struct vault vault;
	struct roots roots;
	SSL_CTX *context;
};

static void vault_free(struct vault *vault)
{
	for (size_t i = 0; i < vault->count; i++) {
		buf_free(&vault->secrets[i].name);
		buf_free(&vault->secrets[i].placeholder);
		buf_free(&vault->secrets[i].header);
		wiped_free(&vault->secrets[i].value);
		rules_free(&vault->secrets[i].hosts);
	}
	authority_free(&vault->authority);
}

int secrets_create(struct secrets **secrets, struct err *err)
{
	int rc = tls_library_init(err);

	if (rc)
		return rc;
	*secrets = calloc(1, sizeof(**secrets));
	if (!*secrets)
		return err_sys(err, ENOMEM, "cannot hold secrets");
	roots_open(&(*secrets)->roots);
	return 0;
}

static int take_value(struct secret *secret, struct slice value, struct err *err)
{
	if (value_str(value))
		value.len--;
	if (value.len > NET_SECRET_MAX_BYTES)
		return err_set(err, E2BIG, "its value is longer than %llu bytes",
			       NET_SECRET_MAX_BYTES);
	for (size_t i = 0; i < value.len; i++)
		if (value.data[i] < ' ' || value.data[i] == 0x7f)
			return err_set(err, EINVAL,
				       "its value has a line break or another control character, "
				       "which an HTTP header cannot carry");
	wiped_append(&secret->value, value.data, value.len);
	return 0;
}

static int find_value(struct secret *secret, const char *name, struct slice grants, struct err *err)
{
	for (struct slice record; field_next_tagged(&grants, GRANT_SECRET, &record);) {
		struct fields grant = fields_of(record);

		if (!strcmp(get_str_or(&grant, SECRET_NAME, ""), name) &&
		    has_field(&grant, SECRET_VALUE))
			return take_value(secret, get_bytes(&grant, SECRET_VALUE), err);
	}
	return 0;
}

static int read_header(struct secret *secret, struct fields *in, struct err *err)
{
	struct rule host;
	int rc = rule_parse(get_str_or(in, SECRET_HOST, ""), &host, err);

	buf_printf(&secret->header, "%s", get_str_or(in, SECRET_HEADER, ""));
	secret->precedence = host.target == RULE_NAME ? HOST_NAME_BYTES : strlen(host.name.text);
	return rc;
}

static int read_secret(struct secret *secret, struct slice record, struct slice grants,
		       struct err *err)
{
	struct fields in = fields_of(record);
	const char *name = get_str(&in, SECRET_NAME), *option = secret_option(record);

	if (in.bad)
		return err_set(err, EINVAL, "%s: the record is malformed", option);
	buf_printf(&secret->name, "%s", name);

	int rc = find_value(secret, name, grants, err);

	if (!secret_is_header(record))
		buf_printf(&secret->placeholder, PLACEHOLDER_PREFIX "%s" PLACEHOLDER_SUFFIX, name);
	else if (!rc)
		rc = read_header(secret, &in, err);
	for (struct slice host; !rc && field_next_tagged(&record, SECRET_HOST, &host);)
		rc = rules_add(&secret->hosts, value_str(host) ? value_str(host) : "", err);
	if (!rc && (secret->name.failed || secret->placeholder.failed || secret->header.failed ||
		    secret->value.failed))
		rc = err_sys(err, ENOMEM, "cannot hold it");
	return rc ? err_wrap(err, rc, "%s %s", option, name) : 0;
}

static int read_vault(struct vault *vault, struct slice settings, struct fields *grants,
		      struct err *err)
{
	for (struct slice record; field_next_tagged(&settings, SETTING_SECRET, &record);) {
		if (vault->count == NET_MAX_SECRETS)
			return err_set(err, E2BIG, "--secret: there may be at most %d",
				       NET_MAX_SECRETS);

		int rc = read_secret(&vault->secrets[vault->count++], record, grants->all, err);

		if (rc)
			return rc;
	}
	if (!vault->count)
		return 0;
	return authority_load(&vault->authority, get_str_or(grants, GRANT_CERTIFICATE, ""),
			      get_str_or(grants, GRANT_KEY, ""), err);
}

/* Changing a rule, or one secret, must not need every other secret's value at hand. */
static void keep_ungranted_values(struct vault *new, struct vault *old)
{
	for (struct secret *secret = new->secrets; secret < new->secrets + new->count; secret++)
		for (struct secret *was = old->secrets; was < old->secrets + old->count; was++)
			if (!secret->value.len &&
			    !strcmp((char *)secret->name.data, (char *)was->name.data)) {
				wiped_free(&secret->value);
				secret->value = was->value;
				was->value = (struct buf){0};
			}
}

int secrets_configure(struct secrets *secrets, struct slice settings, struct slice grants,
		      struct err *err)
{
	struct fields in = fields_of(settings), granted = fields_of(grants);
	const char *added_roots = get_str_or(&in, SETTING_CA, NULL);
	struct vault vault = {0};

	if (in.bad || granted.bad)
		return err_set(err, EINVAL, "the network's settings are malformed");

	int rc = read_vault(&vault, settings, &granted, err);

	if (!rc)
		rc = roots_set_added(&secrets->roots, added_roots, err);
	if (!rc)
		keep_ungranted_values(&vault, &secrets->vault);
	vault_free(rc ? &vault : &secrets->vault);
	if (!rc)
		secrets->vault = vault;
	return rc;
}

static bool is_in_scope(const struct secret *secret, const struct secret_scope *scope)
{
	return rules_allow_name(&secret->hosts, scope->host.text,
				(struct service){PROTOCOL_TCP, scope->port});
}

bool secrets_apply(const struct secret_scope *scope)
{
	const struct vault *vault = &scope->secrets->vault;

	for (size_t i = 0; i < vault->count; i++)
		if (is_in_scope(&vault->secrets[i], scope))
			return true;
	return false;
}

static const struct secret *secret_at(const struct secret_scope *scope, const uint8_t *at,
				      size_t len)
{
	const struct vault *vault = &scope->secrets->vault;

	for (size_t i = 0; i < vault->count; i++) {
		const struct secret *secret = &vault->secrets[i];

		if (secret->placeholder.len && len >= secret->placeholder.len &&
		    !memcmp(at, secret->placeholder.data, secret->placeholder.len) &&
		    is_in_scope(secret, scope))
			return secret;
	}
	return NULL;
}

int secrets_swap(const struct secret_scope *scope, struct slice text, struct buf *out, size_t limit,
		 struct err *err)
{
	const size_t prefix_len = strlen(PLACEHOLDER_PREFIX);
	const uint8_t *rest = text.data, *end = text.data + text.len, *found;
	int count = 0;

	while (out->len <= limit &&
	       (found = memmem(rest, end - rest, PLACEHOLDER_PREFIX, prefix_len))) {
		const struct secret *secret = secret_at(scope, found, end - found);

		wiped_append(out, rest, found - rest + (secret ? 0 : prefix_len));
		rest = found + (secret ? secret->placeholder.len : prefix_len);
		if (!secret)
			continue;
		if (!secret->value.len)
			return err_set(err, ENOKEY,
				       "the secret %s has no value (give it one with vmm net "
				       "--secret)",
				       (const char *)secret->name.data);
		wiped_append(out, secret->value.data, secret->value.len);
		count++;
	}
	wiped_append(out, rest, end - rest);
	if (out->len > limit)
		return err_set(err, E2BIG, "the request's head is too long with its secrets in it");
	return out->failed ? err_sys(err, ENOMEM, "cannot put a secret in") : count;
}

/* Servers that turn headers into variables make no difference between - and _. */
static bool names_same_header(struct slice a, struct slice b)
{
	for (size_t i = 0; i < a.len && a.len == b.len; i++)
		if (tolower(a.data[i] == '_' ? '-' : a.data[i]) !=
		    tolower(b.data[i] == '_' ? '-' : b.data[i]))
			return false;
	return a.len == b.len;
}

static const struct secret *header_named(const struct header_set *set, struct slice name)
{
	for (size_t i = set->count; i--;)
		if (names_same_header(buf_slice(&set->header[i]->header), name))
			return set->header[i];
	return NULL;
}

struct header_set secrets_headers(const struct secret_scope *scope)
{
	const struct vault *vault = &scope->secrets->vault;
	struct header_set set = {0};
	size_t highest = 0;

	for (size_t i = 0; i < vault->count; i++) {
		const struct secret *secret = &vault->secrets[i];

		if (!secret->header.len || secret->precedence < highest ||
		    !is_in_scope(secret, scope))
			continue;
		if (secret->precedence > highest)
			set.count = 0;
		highest = secret->precedence;
		set.header[set.count++] = secret;
	}
	return set;
}

bool header_set_has(const struct header_set *set, struct slice name)
{
	return header_named(set, name);
}

int header_set_write(const struct header_set *set, struct buf *out, struct err *err)
{
	int count = 0;

	for (size_t i = 0; i < set->count; i++) {
		const struct secret *secret = set->header[i];

		if (header_named(set, buf_slice(&secret->header)) != secret)
			continue;
		if (!secret->value.len)
			return err_set(err, ENOKEY,
				       "the header %s has no value (give it one with vmm net "
				       "--header)",
				       (const char *)secret->header.data);
		wiped_append(out, secret->header.data, secret->header.len);
		wiped_append(out, ": ", 2);
		wiped_append(out, secret->value.data, secret->value.len);
		wiped_append(out, "\r\n", 2);
		count++;
	}
	return count;
}

SSL_CTX *secrets_tls_context(struct secrets *secrets)
{
	if (secrets->context)
		return secrets->context;

	SSL_CTX *context = SSL_CTX_new(TLS_method());

	if (!context)
		return NULL;
	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_options(context,
			    SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_CLEANSE_PLAINTEXT);
	SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(context, 0);
	secrets->context = context;
	return context;
}

bool secrets_pose_as_host(const struct secret_scope *scope, SSL *session)
{
	struct authority *authority = &scope->secrets->vault.authority;
	X509 *leaf = authority_leaf(authority, &scope->host);

	return leaf && SSL_use_cert_and_key(session, leaf, authority->leaf_key, NULL, 1) == 1;
}

bool secrets_expect_host(const struct secret_scope *scope, SSL *session)
{
	X509_STORE *store = roots_store(&scope->secrets->roots);
	X509_VERIFY_PARAM *checks = SSL_get0_param(session);

	SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
	X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	/* A partial chain lets --ca name an intermediate, or the server's own certificate. */
	return store && SSL_set1_verify_cert_store(session, store) &&
	       X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN) &&
	       X509_VERIFY_PARAM_set1_host(checks, scope->host.text, 0) &&
	       SSL_set_tlsext_host_name(session, scope->host.text);
}
