/*
 * The model's sandboxes and checkpoints. Their names mean something only here, so it can reach
 * nothing else in the store. Each keeper watches this process, and ends when it does.
 */
#pragma once

#include "tools/mcp/mcp.h"
#include "vmm/client/checkpoint.h"

#define MAIN_BOX "main"
#define MAX_NAME_BYTES 64

struct saved {
	struct saved *next; /* an older one */
	char name[MAX_NAME_BYTES + 1];
	struct checkpoint checkpoint;
};

struct box {
	struct box *next;
	char name[MAX_NAME_BYTES + 1];
	struct sandbox sandbox;
	struct saved *saved;
	uint64_t unnamed_checkpoints;
	const char *python; /* the guest's `py`, once its server is known to run */
};

struct boxes {
	struct client *client;
	const struct sandbox_options *options;
	const struct mcp_limits *limits;
	struct box *first;
	uint64_t forks_made;
};

MUST_CHECK int boxes_find(struct boxes *boxes, const char *name, struct box **box, struct err *err);
/* The same, but starts the main one if need be. */
MUST_CHECK int boxes_open(struct boxes *boxes, const char *name, struct box **box, struct err *err);
/* Appends the new ones' names to `names`, also if some did not start. */
MUST_CHECK int boxes_fork(struct boxes *boxes, struct box *parent, size_t count, struct buf *names,
			  struct err *err);
bool box_has_ended(struct box *box);
/* Frees the box, unless it fails. */
MUST_CHECK int boxes_drop(struct boxes *boxes, struct box *box, struct err *err);
void boxes_drop_all(struct boxes *boxes);

/* Takes the place of a checkpoint with that name, which may be NULL. It is then box->saved. */
MUST_CHECK int box_save(struct box *box, const char *name, uint64_t limit, struct err *err);
/* NULL names the latest. */
MUST_CHECK int box_find_saved(struct box *box, const char *name, struct saved **saved,
			      struct err *err);
void box_forget(struct box *box, struct saved *saved);
