/* The scheme, host and port of a URL, which decide what may be sent there. */
#pragma once

#include "vmm/base/err.h"

struct origin {
	char authority[300]; /* HOST:PORT. Messages show no more, since a URL may hold a secret. */
	bool is_secure, is_loopback;
};

/* Refuses all but http:// and https://. */
MUST_CHECK int origin_of(const char *url, struct origin *origin, struct err *err);
bool origin_equals(const struct origin *a, const struct origin *b);
