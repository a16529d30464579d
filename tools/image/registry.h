/* One repository of a registry, by the OCI distribution protocol. Threads may share it. */
#pragma once

#include <pthread.h>

#include "tools/image/credentials.h"
#include "tools/image/http.h"
#include "tools/image/oci.h"
#include "tools/image/reference.h"

struct registry {
	struct reference reference;
	bool is_loopback, is_plain;

	pthread_mutex_t lock; /* for the rest */
	struct buf authorization;
	bool has_sought_credentials;
	struct credentials credentials;
	struct err credentials_fault; /* told only if they turn out to be needed */
};

/* Dials nothing. Call registry_fini if it succeeds. */
MUST_CHECK int registry_init(struct registry *registry, const char *reference, struct err *err);
void registry_fini(struct registry *registry);

/* The manifest or index that the reference names. It comes first, and settles TLS or none. */
MUST_CHECK int registry_fetch_top(struct registry *registry, struct http_client *client,
				  struct buf *document, struct err *err);
/* Leaves its digest for the caller to verify. */
MUST_CHECK int registry_fetch_blob(struct registry *registry, struct http_client *client,
				   const struct oci_descriptor *blob, struct http_body *body,
				   struct err *err);
