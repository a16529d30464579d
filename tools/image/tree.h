/*
 * The names of an image. They stay in memory until the end, because a later entry may replace any
 * of them; inodes and data go to the volume at once.
 *
 * Paths resolve in this tree alone, as they would after a chroot into it: symbolic links among
 * the parents are followed, and ".." at the root is the root. The host is never consulted.
 */
#pragma once

#include "tools/image/inode.h"

struct tree {
	struct volume *volume;
	struct node *root;
	unsigned names_made;
	uint16_t layer; /* the one being added, from 1 */
	bool has_early_links;
	struct inode_spec implied_directory;
};

/* Call tree_fini whatever the result. */
MUST_CHECK int tree_init(struct tree *tree, struct volume *volume, struct err *err);
void tree_fini(struct tree *tree);

/*
 * Makes an inode at `path`, and any missing parents. It replaces what was there, except that a
 * directory put over a directory keeps the names inside.
 */
MUST_CHECK int tree_add(struct tree *tree, const char *path, const struct inode_spec *spec,
			ext2_ino_t *ino, struct err *err);
/* The same for a hard link. If `target` is not there yet, it must appear in this layer. */
MUST_CHECK int tree_add_hard_link(struct tree *tree, const char *path, const char *target,
				  struct err *err);
/*
 * Removes what earlier layers put at `path` and below it, or only below it if it ends in ".".
 * What the current layer has put there stays.
 */
MUST_CHECK int tree_hide_lower(struct tree *tree, const char *path, struct err *err);
MUST_CHECK int tree_end_layer(struct tree *tree, struct err *err);

bool tree_root_has(const struct tree *tree, const char *name);

/* Writes the directories. Nothing may be added afterwards. */
MUST_CHECK int tree_write(struct tree *tree, struct err *err);
