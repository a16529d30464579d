/*
 * Walks a directory tree of any depth, with a bounded stack and few descriptors, and never
 * through a symbolic link. A directory comes before its contents, and those in byte order.
 */
#pragma once

#include <sys/stat.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

struct tree_place {
	int dir;
	const char *name;
	const char *path; /* from the top, for messages */
	size_t depth;     /* 1 for what is directly in the top directory */
	struct stat file;
};

/* What `visit` returns to have a directory walked. */
#define TREE_DESCEND 1

struct tree_visitor {
	int (*visit)(void *context, const struct tree_place *place, struct err *err);
	/* After a directory's contents. May be NULL. */
	int (*leave)(void *context, const struct tree_place *place, struct err *err);
	void *context;
};

/* `top` is an open directory, which messages call `path`. Files that vanish are passed over. */
MUST_CHECK int tree_walk(int top, const char *path, const struct tree_visitor *visitor,
			 struct err *err);
