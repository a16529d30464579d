#include "tools/image/registry.h"

#include <ctype.h>
#include <stdio.h>

#include "tools/image/challenge.h"
#include "tools/image/oci_json.h"
#include "tools/image/origin.h"

#define MANIFEST_TYPES                                                                             \
	"application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "    \
	"application/vnd.docker.distribution.manifest.list.v2+json, "                              \
	"application/vnd.docker.distribution.manifest.v2+json"
#define TOKEN_REPLY_MAX_BYTES (256 * KIB)
#define URL_BYTES (4 * REFERENCE_PART_BYTES)

static const char *text_in(const struct buf *buf)
{
	return buf->len ? (const char *)buf->data : NULL;
}

int registry_init(struct registry *registry, const char *reference, struct err *err)
{
	struct origin origin;
	char url[URL_BYTES];

	*registry = (struct registry){.lock = PTHREAD_MUTEX_INITIALIZER};

	int rc = reference_parse(reference, &registry->reference, err);

	snprintf(url, sizeof(url), "https://%s", registry->reference.registry);
	if (!rc && !(rc = origin_of(url, &origin, err)))
		registry->is_loopback = origin.is_loopback;
	return rc;
}

void registry_fini(struct registry *registry)
{
	buf_free(&registry->authorization);
	credentials_free(&registry->credentials);
}

static int denial(const struct registry *registry, const char *answer, struct err *err)
{
	const char *host = registry->reference.registry;
	const char *login = strcmp(host, DOCKER_HUB) ? host : "docker.io";

	if (registry->credentials_fault.text[0])
		return err_set(err, EACCES, "%s wants credentials: %s", host,
			       registry->credentials_fault.text);
	if (registry->credentials.basic.len || registry->credentials.identity_token.len)
		return err_set(
			err, EACCES,
			"%s refused the credentials: %s (check the name, or run: docker login "
			"%s)",
			host, answer, login);
	return err_set(err, EACCES,
		       "%s has no such image, or wants credentials: %s (check the name, or run: "
		       "docker login %s)",
		       host, answer, login);
}

/* Explains an answer other than 200. */
static int refusal(const struct registry *registry, const struct http_reply *reply, struct err *err)
{
	json_auto_t *body = json_loads(reply->complaint, 0, NULL);
	const char *message =
		oci_json_string(json_array_get(json_object_get(body, "errors"), 0), "message");
	const char *host = registry->reference.registry;
	char answer[256];

	snprintf(answer, sizeof(answer), "HTTP %ld%s%.200s", reply->status, message ? ", " : "",
		 message ? message : "");
	if (reply->from_elsewhere)
		return err_set(err, EIO, "the server that %s redirects to answered %s", host,
			       answer);
	if (reply->status == 401 || reply->status == 403)
		return denial(registry, answer, err);
	if (reply->status == 404)
		return err_set(err, ENOENT, "%s does not have it: %s", host, answer);
	return err_set(err, EIO, "%s answered %s", host, answer);
}

static void add_parameter(struct buf *query, CURL *curl, const char *name, const char *value)
{
	char *escaped = value ? curl_easy_escape(curl, value, 0) : NULL;

	if (escaped)
		buf_printf(query, "%s%s=%s", query->len ? "&" : "", name, escaped);
	curl_free(escaped);
}

static int accept_token(struct registry *registry, struct slice answer, struct err *err)
{
	json_auto_t *json = json_loadb((const char *)answer.data, answer.len, 0, NULL);
	const char *token = oci_json_string(json, "token");
	size_t len = 0;

	if (!token || !*token)
		token = oci_json_string(json, "access_token");
	while (token && isgraph((unsigned char)token[len]))
		len++;
	if (!len || token[len])
		return err_set(err, EBADMSG, "the answer holds no valid token");
	buf_printf(&registry->authorization, "Bearer %s", token);
	return 0;
}

/* The scope is always that of this pull, whatever more the challenge suggests. */
static void spell_token_query(const struct registry *registry, CURL *curl, const char *challenge,
			      struct buf *query)
{
	const char *refresh_token = text_in(&registry->credentials.identity_token);
	SCOPED_BUF service = {0}, scope = {0};

	challenge_parameter(challenge, "service", &service);
	buf_printf(&scope, "repository:%s:pull", registry->reference.repository);
	add_parameter(query, curl, "scope", text_in(&scope));
	add_parameter(query, curl, "service", text_in(&service));
	if (refresh_token) {
		buf_printf(query, "&grant_type=refresh_token&client_id=vmm");
		add_parameter(query, curl, "refresh_token", refresh_token);
	}
}

static int fetch_token(struct registry *registry, struct http_client *client, const char *challenge,
		       const char *basic, struct err *err)
{
	SCOPED_BUF url = {0}, query = {0}, answer = {0};
	struct http_request request = {.loopback_is_plain = registry->is_loopback};
	struct http_body body = {.memory = &answer, .limit = TOKEN_REPLY_MAX_BYTES};
	struct http_reply reply;

	challenge_parameter(challenge, "realm", &url);
	spell_token_query(registry, client->curl, challenge, &query);
	if (!url.len || !query.len)
		return err_set(err, EBADMSG, "%s wants a token, and does not say from where",
			       registry->reference.registry);
	if (registry->credentials.identity_token.len) {
		request.form = text_in(&query);
	} else {
		request.authorization = basic;
		buf_printf(&url, "%c%s", strchr(text_in(&url), '?') ? '&' : '?', text_in(&query));
	}
	request.url = text_in(&url);

	int rc = http_fetch(client, &request, &body, &reply, err);

	/* OAuth2 refuses a refresh token with 400. */
	if (!rc && reply.status == 400 && request.form)
		return denial(registry, "HTTP 400", err);
	if (!rc)
		rc = reply.status == 200 ? accept_token(registry, buf_slice(&answer), err)
					 : refusal(registry, &reply, err);
	return rc ? err_wrap(err, rc, "cannot get a token") : 0;
}

/* Answers the challenge in `reply`. */
static int log_in(struct registry *registry, struct http_client *client,
		  const struct http_reply *reply, struct err *err)
{
	const char *bearer = challenge_find(reply->challenge, "Bearer");
	SCOPED_BUF basic = {0};

	if (!registry->has_sought_credentials) /* a public image needs none */
		ignore_failure(credentials_find(registry->reference.registry,
						&registry->credentials,
						&registry->credentials_fault));
	registry->has_sought_credentials = true;
	registry->authorization.len = 0;
	if (registry->credentials.basic.len)
		buf_printf(&basic, "Basic %s", text_in(&registry->credentials.basic));
	if (bearer)
		return fetch_token(registry, client, bearer, text_in(&basic), err);
	if (!basic.len || !challenge_find(reply->challenge, "Basic"))
		return refusal(registry, reply, err);
	buf_printf(&registry->authorization, "%s", text_in(&basic));
	return 0;
}

/*
 * Updates `mine`, a copy of the authorization. If the request that had it was `refused`, this logs
 * in first, unless another thread has done so since.
 */
static int authorize(struct registry *registry, struct http_client *client,
		     const struct http_reply *refused, struct buf *mine, struct err *err)
{
	const struct buf *shared = &registry->authorization;
	int rc = 0;

	pthread_mutex_lock(&registry->lock);
	if (refused && (!shared->len || (mine->len && !strcmp(text_in(mine), text_in(shared)))))
		rc = log_in(registry, client, refused, err);
	mine->len = 0;
	if (shared->len)
		buf_printf(mine, "%s", text_in(shared));
	pthread_mutex_unlock(&registry->lock);
	return rc;
}

static int fetch(struct registry *registry, struct http_client *client, enum oci_role role,
		 const char *version, struct http_body *body, struct err *err)
{
	char url[URL_BYTES];
	struct http_request request = {url, role == OCI_MANIFEST ? MANIFEST_TYPES : NULL,
				       .loopback_is_plain = registry->is_plain};
	struct http_reply reply;
	SCOPED_BUF authorization = {0};
	uint64_t furthest = 0;
	int rc = authorize(registry, client, NULL, &authorization, err);

	snprintf(url, sizeof(url), "%s://%s/v2/%s/%s/%s", registry->is_plain ? "http" : "https",
		 registry->reference.registry, registry->reference.repository,
		 role == OCI_MANIFEST ? "manifests" : "blobs", version);
	/* A token may expire at any time, so only a new one that gains nothing counts as refused.
	 */
	for (bool is_new = false; !rc; is_new = true) {
		request.authorization = text_in(&authorization);
		if ((rc = http_fetch(client, &request, body, &reply, err)) || reply.status == 200)
			break;
		if (reply.status != 401 || reply.from_elsewhere ||
		    (is_new && body->received <= furthest)) {
			pthread_mutex_lock(&registry->lock);
			rc = refusal(registry, &reply, err);
			pthread_mutex_unlock(&registry->lock);
			break;
		}
		furthest = body->received;
		rc = authorize(registry, client, &reply, &authorization, err);
	}
	return rc;
}

int registry_fetch_top(struct registry *registry, struct http_client *client, struct buf *document,
		       struct err *err)
{
	const char *version = registry->reference.version;
	struct http_body body = {.memory = document, .limit = OCI_MAX_JSON_BYTES};
	struct digest digest;
	int rc = fetch(registry, client, OCI_MANIFEST, version, &body, err);

	/* A registry that has asked for credentials does speak TLS. */
	if (rc == -EPROTO && registry->is_loopback && !registry->has_sought_credentials) {
		registry->is_plain = true;
		rc = fetch(registry, client, OCI_MANIFEST, version, &body, err);
	}
	if (rc || !registry->reference.has_digest || (rc = digest_parse(version, &digest, err)))
		return rc;
	return digest_verify(&digest, buf_slice(document), err);
}

int registry_fetch_blob(struct registry *registry, struct http_client *client,
			const struct oci_descriptor *blob, struct http_body *body, struct err *err)
{
	body->limit = blob->size;
	return fetch(registry, client, blob->role, blob->digest.text, body, err);
}
