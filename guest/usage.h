/* How full the guest's memory and disk are. */
#pragma once

#include "guest/protocol.h"

/* Appends the reply to AGENT_USAGE, or nothing on failure. */
MUST_CHECK int agent_usage_put(struct buf *out, struct err *err);
