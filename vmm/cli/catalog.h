/* What the commands for images and for snapshots share. `folder` is "images" or "snapshots". */
#pragma once

#include "vmm/cli/cli.h"

struct catalog_entry {
	char name[NAME_BYTES], image[NAME_BYTES], arch[16];
	const char *status; /* "ok", "flushing", or why it cannot be used */
	uint64_t id, created_ns, cpus, memory, disk, own_bytes, total_bytes;
	struct buf ancestors;
};

struct catalog {
	struct catalog_entry *entry; /* oldest first */
	size_t count;
};

MUST_CHECK int catalog_read(struct store *store, const char *folder, struct catalog *catalog,
			    struct err *err);
void catalog_free(struct catalog *catalog);

/* -ENOENT, with a message, unless there is one of that name. */
MUST_CHECK int catalog_require(const struct store *store, const char *folder, const char *name,
			       struct err *err);
/* Removes the names that are the operands, and frees what only they needed. */
int catalog_remove(struct client *client, const char *folder, const struct arguments *arguments);
