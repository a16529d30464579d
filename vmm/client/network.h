/* Reading and changing the network of a sandbox that exists. */
#pragma once

#include "vmm/client/sandbox.h"

/* Appends its settings. Reads only the store, and wakes nothing. */
MUST_CHECK int sandbox_read_network(struct sandbox *sandbox, struct buf *settings, struct err *err);
/*
 * Returns once the change is in force, or with the old settings still so. A paused sandbox is
 * resumed, and gets nothing out under its old rules meanwhile.
 */
MUST_CHECK int sandbox_change_network(struct sandbox *sandbox, const struct net_change *change,
				      struct err *err);
