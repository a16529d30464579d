/* The layers of this host that hold pages which a pull needs. */
#pragma once

#include "snapshot/store.h"
#include "tools/remote/transfer.h"

/* Each is a descriptor, and more would hardly add a page. */
#define MOST_HOLDINGS 512

/* Zero-initialise it. */
struct holdings {
	size_t count;
	struct layer layer[MOST_HOLDINGS];
	uint64_t origin[MOST_HOLDINGS];
	struct extent_map map[MOST_HOLDINGS]; /* onto the chunks of the remote manifest */
	int fd[MOST_HOLDINGS];
};

/* Needs the store's lock. What it cannot read, it leaves out. */
void holdings_find(struct holdings *holdings, struct store *store,
		   const struct remote_manifest *remote, struct transfer *transfer);
void holdings_free(struct holdings *holdings);
