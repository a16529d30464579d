/* A file that takes its name only once it is whole, so that an interruption leaves no half. */
#pragma once

#include <limits.h>

#include "vmm/base/err.h"

struct agent_draft {
	int fd;  /* write the content here; -1 when there is no draft */
	int dir; /* borrowed */
	char name[NAME_MAX + 1];
	char temporary[24]; /* "" while it has no name at all */
	bool in_place;      /* `fd` is the existing file itself */
};

#define AGENT_NO_DRAFT ((struct agent_draft){.fd = -1})

/* Starts a file, with mode 0600, that will replace whatever `name` is, a symbolic link too. */
MUST_CHECK int agent_draft_begin(struct agent_draft *draft, int dir, const char *name);
/* Opens `name` itself, through symbolic links, with O_WRONLY, O_NONBLOCK and `flags`. */
MUST_CHECK int agent_draft_begin_in_place(struct agent_draft *draft, int dir, const char *name,
					  int flags);
/* Whether `name` is a file that only writing can change: a device, a FIFO, a mount, /proc. */
bool agent_draft_cannot_replace(int dir, const char *name);

/* Whether `name` is one that a draft has for a moment. */
bool agent_draft_is_named(const char *name);

/* Both end the draft. Abandoning it again does nothing. */
MUST_CHECK int agent_draft_commit(struct agent_draft *draft);
void agent_draft_abandon(struct agent_draft *draft);
