/*
 * The folder that holds images, snapshots and sandboxes; docs/snapshot-format.md has the layout.
 *
 * Layers and manifests are named by id, and stay for as long as a reference leads to them. A
 * reference is a symbolic link, so publishing is one atomic step. Whoever reads a manifest and
 * then opens its layers, or writes files and then refers to them, holds the shared lock
 * throughout; collection takes it exclusively.
 */
#pragma once

#include <limits.h>

#include "snapshot/manifest.h"

/* It exists only while there is a pool. */
#define POOLS_FOLDER "pools"
/* The layers that images were pulled from. The first pull makes it. */
#define BLOBS_FOLDER "blobs"
/* References to what a server has pushed and given up, by the sandbox's id. The first makes it. */
#define KEPT_FOLDER "kept"

struct store {
	int dir;
	char boot_id[BOOT_ID_BYTES]; /* read on first use */
	char path[PATH_MAX];
};

/* Opens $VMM_HOME, creating it if need be. */
MUST_CHECK int store_open(struct store *store, struct err *err);
MUST_CHECK int store_open_at(struct store *store, const char *path, struct err *err);
void store_close(struct store *store);
const char *store_boot_id(struct store *store);

/* These return a descriptor that holds the lock until it is closed. */
MUST_CHECK int store_lock_shared(const struct store *store, struct err *err);
/* Gives up with -EWOULDBLOCK at `deadline` on monotonic_ns (0: never). */
MUST_CHECK int store_lock_exclusive(const struct store *store, uint64_t deadline, struct err *err);

/* The same for a folder in the store. -ENOENT if it is gone; unless `wait`, -EWOULDBLOCK. */
MUST_CHECK int store_lock_folder(const struct store *store, const char *folder, bool wait);
/* Makes a folder unless it is there, and waits for its lock. Returns the descriptor. */
MUST_CHECK int store_make_locked_folder(const struct store *store, const char *folder,
					struct err *err);
/* Returns a stream to the socket `name` in one. `flags` are for socket(2). */
MUST_CHECK int store_connect(const struct store *store, const char *folder, const char *name,
			     int flags);

/* A path relative to the store. */
struct store_path {
	char text[NAME_BYTES + 48];
};

/* `name` becomes one file name, even that of an image with slashes in it. */
struct store_path store_path(const char *folder, const char *name);
/* Turns such a file name back, in place. */
void store_restore_name(char *file_name);
struct store_path store_id_path(const char *folder, uint64_t id, const char *suffix);
/* Reads the 16 hex digits that start a file name; 0 if there are none. */
uint64_t store_parse_id(const char *name);

/* `kind` is for the message: "image", "snapshot" or "sandbox". */
MUST_CHECK int store_check_name(const char *kind, const char *name, struct err *err);
/* The same, and refuses a name that a snapshot has, or (unless `is_image`) an image. */
MUST_CHECK int store_check_new_name(const struct store *store, const char *name, bool is_image,
				    struct err *err);

/* Calls `visit` for each entry of a folder, in name order, until one returns other than 0. */
typedef int store_visit_fn(void *context, const char *name);
int store_each(const struct store *store, const char *folder, store_visit_fn *visit, void *context);
MUST_CHECK int store_sync(const struct store *store, const char *path, struct err *err);

/* Reads the manifest at a reference, or in manifests/. -ENOENT if there is no such name. */
MUST_CHECK int store_read(const struct store *store, const char *path, struct manifest *manifest,
			  struct err *err);
/* The same, but refuses with -ESTALE one that a reboot of the host caught before its flush. */
MUST_CHECK int store_load(struct store *store, const char *path, struct manifest *manifest,
			  struct err *err);
/* Reads just its configuration, at a small part of the cost. Leaves any damage to store_load. */
void store_peek_config(const struct store *store, const char *path, struct buf *config);
/* Writes a new manifest, stamped with this boot, and leaves its encoding in `encoded`. */
MUST_CHECK int store_add(struct store *store, struct manifest *manifest, struct buf *encoded,
			 struct err *err);
/*
 * Whoever will replace a manifest holds this from before loading it, so that no other's flush or
 * compaction is undone. Returns a descriptor that holds it.
 */
MUST_CHECK int store_lock_manifest(const struct store *store, uint64_t id, struct err *err);
/* Atomically writes a manifest that may exist already; durably, if it has that mark. */
MUST_CHECK int store_replace(const struct store *store, const struct manifest *manifest,
			     struct err *err);

/* Points a reference at a manifest. Without `replace`, -EEXIST if it exists. */
MUST_CHECK int store_refer(const struct store *store, const char *path, uint64_t id, bool replace,
			   struct err *err);
/* The id that a reference leads to, or 0. */
uint64_t store_reference_id(const struct store *store, const char *path);
