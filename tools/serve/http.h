/* The HTTP server. It is never stopped: whatever has been acknowledged is in the store. */
#pragma once

#include "tools/serve/exchange.h"

#define MAX_CONNECTIONS 4096

struct http_options {
	int listener;
	const char *certificate, *key; /* PEM text, or both NULL */
};

/* Returns once its threads are running. */
MUST_CHECK int http_start(struct server *server, const struct http_options *options,
			  struct err *err);
