/* What the files that implement tree.h share. */
#pragma once

#include "tools/image/tree.h"

/* An inode. Its names own it together. */
struct node {
	ext2_ino_t ino;
	mode_t type;
	unsigned names;

	/* Of a directory. */
	unsigned depth;
	uint16_t described_in, cleared_in; /* the layers of its latest entry and whiteout */
	struct node *parent;
	struct name *name; /* NULL for the root */
	void *children;    /* a tsearch tree of name texts: balanced, whatever the input */
};

struct name {
	struct node *node; /* NULL while a hard link awaits its target */
	char *awaited_target;
	uint16_t layer; /* the latest that made it, or anything below it */
	char text[];
};

/* A node of a tsearch tree starts with its key. */
static inline struct name *name_at(const void *search_node)
{
	return CONTAINER_OF(*(char *const *)search_node, struct name, text);
}

/* Counts one more name for the node at `target`, or sets *node to NULL if there is none. */
MUST_CHECK int tree_share_node(struct tree *tree, const char *target, struct node **node,
			       struct err *err);
