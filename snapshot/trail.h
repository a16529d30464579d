/*
 * A sandbox's audit trail on disk: audit/ID.jsonl, and the file before it. Lookups and
 * connections have two more of their own. All are outside the sandbox's folder, and outlive it.
 */
#pragma once

#include "snapshot/sandbox_dir.h"

#define TRAIL_FILE_BYTES (4 * MIB)
/* Trails of sandboxes that have been removed are kept up to these, newest first. */
#define TRAIL_KEPT_COUNT 10000
#define TRAIL_KEPT_BYTES (256 * MIB)

enum trail_part {
	TRAIL_MAIN,
	TRAIL_NETWORK,
	TRAIL_PARTS,
};

struct trail {
	const struct store *store;
	const char *id;
	int fd; /* -1 until the first line, if trail_open was not used */
	uint64_t size;
	enum trail_part part;
};

struct store_path trail_path(const char *id, enum trail_part part, bool older);

/* `name` may be "". It then leads to this trail, also after the sandbox is gone. */
MUST_CHECK int trail_open(struct trail *trail, const struct store *store, const char *id,
			  const char *name, struct err *err);
/* Adds all of a line, or none of it. */
MUST_CHECK int trail_append(struct trail *trail, struct slice line);
/* If the file is full, starts another, and returns how many lines the one before it had. */
uint64_t trail_rotate_if_full(struct trail *trail);

/* Takes the id or the name of a sandbox, present or past. */
MUST_CHECK int trail_resolve(const struct store *store, const char *text, char id[SANDBOX_ID_BYTES],
			     struct err *err);
void trail_remove(const struct store *store, const char *id);
void trail_prune(const struct store *store);
