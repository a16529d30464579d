#include "tools/serve/fleet/dial.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <http_parser.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"

/* Time for one lost SYN. */
#define CONNECT_MS 3000
/* A stream from a host that has vanished ends after 25 s of silence. */
#define PROBE_AFTER_S 10
#define PROBE_EVERY_S 5
#define PROBES 3
#define PIN_BYTES (2 * SHA256_DIGEST_SIZE + 1)

struct place {
	char name[256], port[8];
	bool has_tls;
};

static bool parse_url(const char *url, struct place *place)
{
	const unsigned needed = 1 << UF_SCHEMA | 1 << UF_HOST;
	struct http_parser_url parts = {0};

	place->has_tls = !strncmp(url, "https://", strlen("https://"));
	if ((!place->has_tls && strncmp(url, "http://", strlen("http://")) != 0) ||
	    http_parser_parse_url(url, strlen(url), false, &parts) ||
	    (parts.field_set & ~(1U << UF_PORT)) != needed)
		return false;
	if (parts.field_set == needed)
		parts.port = place->has_tls ? 443 : 80;
	snprintf(place->name, sizeof(place->name), "%.*s", parts.field_data[UF_HOST].len,
		 url + parts.field_data[UF_HOST].off);
	snprintf(place->port, sizeof(place->port), "%u", parts.port);
	return parts.port;
}

bool dial_is_url(const char *url, bool has_tls)
{
	struct place place;

	return parse_url(url, &place) && place.has_tls == has_tls;
}

static void spell_pin(const gnutls_datum_t *der, char pin[PIN_BYTES])
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct sha256_ctx hash;

	sha256_init(&hash);
	sha256_update(&hash, der->size, der->data);
	sha256_digest(&hash, sizeof(digest), digest);
	base16_encode_update(pin, sizeof(digest), digest);
	pin[PIN_BYTES - 1] = '\0';
}

int dial_pin(struct fleet_host *host, const char *pem)
{
	gnutls_datum_t text = {(unsigned char *)pem, (unsigned)strlen(pem)}, der;

	if (gnutls_pem_base64_decode2("CERTIFICATE", &text, &der))
		return -EINVAL;
	spell_pin(&der, host->certificate);
	gnutls_free(der.data);
	return 0;
}

static int connect_to(const struct addrinfo *address)
{
	static const int options[][3] = {{SOL_SOCKET, SO_KEEPALIVE, 1},
					 {IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_S},
					 {IPPROTO_TCP, TCP_KEEPINTVL, PROBE_EVERY_S},
					 {IPPROTO_TCP, TCP_KEEPCNT, PROBES},
					 {IPPROTO_TCP, TCP_NODELAY, 1}};
	SCOPED_FD fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int failure = 0;

	if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS))
		return -errno;
	if (fd_wait(fd, POLLOUT, deadline_after_ms(CONNECT_MS)))
		return -ETIMEDOUT;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(failure)});
	for (size_t i = 0; i < ARRAY_LEN(options); i++)
		setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
	return failure ? -failure : fd_take(&fd);
}

/* These two return NULL, or what is wrong. */
static const char *open_socket(const struct place *place, struct link *link)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
	int rc = getaddrinfo(place->name, place->port, &hints, &found);

	if (rc)
		return gai_strerror(rc);
	for (const struct addrinfo *at = found; at && link->socket < 0; at = at->ai_next)
		link->socket = connect_to(at);
	freeaddrinfo(found);
	return link->socket < 0 ? strerror(-link->socket) : NULL;
}

/* They trust no authority, since the pin alone decides. */
static gnutls_certificate_credentials_t credentials;

static void make_credentials(void)
{
	gnutls_certificate_allocate_credentials(&credentials);
}

static const char *shake_hands(const struct fleet_host *host, struct link *link)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint64_t deadline = deadline_after_ms(CONNECT_MS);
	gnutls_session_t session;
	char shown[PIN_BYTES] = "";
	unsigned count = 0;
	int rc = gnutls_init(&session, GNUTLS_CLIENT | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL |
					       GNUTLS_NO_TICKETS);

	if (rc)
		return gnutls_strerror(rc);
	link->tls = session;
	pthread_once(&once, make_credentials);
	if (!credentials)
		return strerror(ENOMEM);
	if ((rc = gnutls_priority_set_direct(session, "NORMAL:-VERS-ALL:+VERS-TLS1.3", NULL)) ||
	    (rc = gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials)))
		return gnutls_strerror(rc);
	gnutls_transport_set_int(session, link->socket);
	while ((rc = gnutls_handshake(session))) {
		if (gnutls_error_is_fatal(rc))
			return gnutls_strerror(rc);
		if (fd_wait(link->socket, gnutls_record_get_direction(session) ? POLLOUT : POLLIN,
			    deadline))
			return strerror(ETIMEDOUT);
	}

	const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);

	if (chain && count)
		spell_pin(chain, shown);
	return shown[0] && !strcmp(shown, host->certificate)
		       ? NULL
		       : "another certificate is shown at its --advertise";
}

int dial_host(const struct fleet_host *host, struct link *link, struct err *err)
{
	struct place place;

	*link = (struct link){.socket = -1};

	const char *problem =
		parse_url(host->url, &place) ? open_socket(&place, link) : "its URL is not valid";

	if (!problem && place.has_tls)
		problem = shake_hands(host, link);
	if (!problem)
		return 0;
	link_close(link);
	/* Clients read this, so it names no address. */
	return err_set(err, EHOSTUNREACH, "cannot reach host %s: %s", host->id, problem);
}
