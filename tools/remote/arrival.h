/* Giving what has been pulled its place in the store. */
#pragma once

#include "tools/remote/remote_manifest.h"

struct arrival {
	struct store *store;
	struct remote_manifest *remote;
	const char *name; /* for a sandbox, NULL keeps its own */
	unsigned waived;  /* for a sandbox */
	bool is_pinned;   /* by a digest */
};

/* Before any chunk moves. Returns 1 if this very image or snapshot is here already. */
MUST_CHECK int arrival_check(const struct arrival *arrival, struct err *err);

/* Takes `content`, flushes it and publishes it in one step. Needs the store's lock. */
MUST_CHECK int arrival_publish(const struct arrival *arrival, struct content *content,
			       struct err *err);
