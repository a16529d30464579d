/* Fetching one URL with libcurl: its redirects, its retries, and a bound on what comes back. */
#pragma once

#include <curl/curl.h>
#include <stdatomic.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

/* One for each thread, so that its connections are reused. */
struct http_client {
	CURL *curl;
	const atomic_bool *cancelled; /* may be NULL */
};

struct http_request {
	const char *url;
	const char *accept;        /* may be NULL, like the next two */
	const char *authorization; /* goes only to the scheme, host and port of `url` */
	const char *form;          /* makes it a POST, which is never sent anywhere else */
	bool loopback_is_plain;    /* allows http:// to a loopback host */
};

/* Where the body of a success goes. Another fetch into it carries on from `received`. */
struct http_body {
	struct buf *memory; /* NULL to use `fd` */
	int fd;
	uint64_t limit; /* for `fd`, the exact size */
	_Atomic uint64_t received;
};

struct http_reply {
	long status;          /* 200 for any whole body */
	bool from_elsewhere;  /* a redirect led to another origin */
	char challenge[2048]; /* WWW-Authenticate: the Bearer one, if there are several */
	char complaint[2048]; /* how the body of a failure starts */
};

MUST_CHECK int http_client_init(struct http_client *client, struct err *err);
void http_client_fini(struct http_client *client);

/*
 * Returns 0 for any last answer, whatever its status. -EPROTO means that TLS did not get as far as
 * a certificate.
 */
MUST_CHECK int http_fetch(struct http_client *client, const struct http_request *request,
			  struct http_body *body, struct http_reply *reply, struct err *err);
