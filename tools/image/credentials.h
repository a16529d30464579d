/* What `docker login` has saved for a registry: in config.json, or with a helper that it names. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

/* Zero-initialise it. Each is text, and empty if there is none. */
struct credentials {
	struct buf basic;          /* USER:PASSWORD in base64 */
	struct buf identity_token; /* an OAuth2 refresh token */
};

/* Finding none is no failure. Call credentials_free whatever the result. */
MUST_CHECK int credentials_find(const char *registry, struct credentials *credentials,
				struct err *err);
void credentials_free(struct credentials *credentials);
