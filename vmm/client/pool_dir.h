/*
 * A pool's folder in the store, pools/FROM/MACHINE. It holds the socket, and its manager holds a
 * lock on it for as long as it lives.
 */
#pragma once

#include "vmm/client/start.h"

struct store_path pool_folder(const struct sandbox_options *options, bool is_image);

/* Returns the folder's descriptor, which holds the lock; -EWOULDBLOCK if it has a manager. */
MUST_CHECK int pool_dir_create(const struct store *store, const char *folder, struct err *err);
/* For whoever holds the lock. */
void pool_dir_remove(const struct store *store, const char *folder);
/* Removes what a killed manager has left. Returns whether nothing is there now. */
bool pool_dir_probe(const struct store *store, const char *folder);
void pool_dir_sweep(const struct store *store);

/* Calls `visit` with the folder of each pool of `from`, or of every pool if that is NULL. */
int pool_dir_each(const struct store *store, const char *from, store_visit_fn *visit,
		  void *context);

/* These return a non-blocking socket. The first also enters the folder. */
MUST_CHECK int pool_dir_listen(int folder, struct err *err);
MUST_CHECK int pool_dir_connect(const struct store *store, const char *folder);
