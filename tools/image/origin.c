#include "tools/image/origin.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <stdio.h>
#include <strings.h>

/* By its spelling alone: what a name resolves to may change before it is dialled. */
static bool is_loopback(const char *host)
{
	struct in_addr address;

	if (inet_pton(AF_INET, host, &address) == 1)
		return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return !strcasecmp(host, "localhost") || !strcmp(host, "[::1]");
}

int origin_of(const char *url, struct origin *origin, struct err *err)
{
	CURLU *parts = curl_url();
	char *scheme = NULL, *host = NULL, *port = NULL;
	bool is_valid = parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
			!curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
			!curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
			!curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
			(!strcmp(scheme, "https") || !strcmp(scheme, "http")) &&
			snprintf(origin->authority, sizeof(origin->authority), "%s:%s", host,
				 port) < (int)sizeof(origin->authority);

	origin->is_secure = is_valid && !strcmp(scheme, "https");
	origin->is_loopback = is_valid && is_loopback(host);
	curl_free(scheme);
	curl_free(host);
	curl_free(port);
	curl_url_cleanup(parts);
	return is_valid ? 0
			: err_set(err, EINVAL, "'%.*s' is not a valid HTTP URL",
				  (int)min_u64(strcspn(url, "?"), 200), url);
}

bool origin_equals(const struct origin *a, const struct origin *b)
{
	return a->is_secure == b->is_secure && !strcasecmp(a->authority, b->authority);
}
