/*
 * What the builds of an image have left for the next: references in builds/NAME/, each named by
 * the digest of what it was made from. A build holds that folder's lock while it runs.
 */
#pragma once

#include "snapshot/store.h"

#define BUILDS_FOLDER "builds"

/* 160 bits in hex, which leaves room in a path for the longest name. */
struct build_key {
	char text[41];
};

struct build_cache {
	struct store *store;
	struct store_path folder;
	int lock;
	struct buf used; /* the keys of this build */
};

/* Waits for any other build of that name. Close it after a failure too. */
MUST_CHECK int build_cache_open(struct build_cache *cache, struct store *store, const char *name,
				struct err *err);
void build_cache_close(struct build_cache *cache);

/* The manifest that a build of any name left under `key`, or 0. It is then this build's too. */
uint64_t build_cache_find(struct build_cache *cache, const struct build_key *key);
/* The caller keeps the manifest from collection meanwhile. */
MUST_CHECK int build_cache_add(struct build_cache *cache, const struct build_key *key, uint64_t id,
			       struct err *err);
/* Drops what this build has neither found nor added. */
void build_cache_prune(struct build_cache *cache);

/* Drops all of one name, or with NULL of every name, except where a build is running. */
void build_cache_drop(struct store *store, const char *name);
