/*
 * Keeps every user but root from changing what a path means. For PID 1 of a guest only.
 *
 * The file at its end is made immutable, which holds for each of its names and in every namespace.
 * The directories and links that lead there must stay usable, so they are only pinned: each is
 * mounted on itself, and a mount point can be neither renamed nor removed.
 *
 * A pin holds only in mount namespaces that have it, and with a user namespace anyone can make one
 * that does not. So the first pin also turns user namespaces off.
 */
#pragma once

#include "vmm/base/err.h"

struct agent_protection {
	const char *path; /* absolute; if it is missing, a final slash asks for a directory */
	const char *placeholder; /* the content of a file that is missing */
	bool repeated; /* it was done before, so that a directory need not be walked again */
};

/* Does whichever part is not in force. */
MUST_CHECK int agent_protect(const struct agent_protection *protection, struct err *err);
