/*
 * pulls/KEY/: the layers that a pull is filling. They outlive one that fails, for its retry. The
 * pull holds a lock on the folder, and needs none on the store while it waits for the network.
 */
#pragma once

#include "snapshot/store.h"

/* The first pull makes it. */
#define STAGING_FOLDER "pulls"

struct staging {
	struct store *store;
	struct store_path folder;
	int lock;
};

/* Waits for another pull with this key. Close it after a failure too. */
MUST_CHECK int staging_open(struct staging *staging, struct store *store, const char *key,
			    struct err *err);
void staging_close(struct staging *staging, bool keeps_layers);

struct store_path staging_layer(const struct staging *staging, size_t index);
/* Keeps layers of the store from collection until it is closed. Needs the store's lock. */
MUST_CHECK int staging_pin(struct staging *staging, const struct layer *layers, size_t count,
			   struct err *err);

/* Removes what pulls that have ended left behind: all of it, or only what is an hour old. */
void staging_sweep(struct store *store, bool everything);
