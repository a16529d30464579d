/* Opening a tap: the gateway's, or an operator's own for --tap. */
#pragma once

#include "vmm/base/err.h"

/* Each returns a descriptor. This one is attached to nothing. */
MUST_CHECK int tap_open_device(struct err *err);
/* The tap must exist. It is set up as the monitor expects. */
MUST_CHECK int tap_open_existing(const char *name, struct err *err);
/* Gives an attached one the header and the offloads that the monitor expects. */
MUST_CHECK int tap_set_up(int tap);
