/* What one command, with its descendants, may reach. For a guest only. */
#pragma once

#include "guest/protocol.h"

/*
 * Confines this process for good, as the TAG_NO_NET and TAG_WRITABLE of a checked AGENT_EXEC ask.
 * It must still be root. Relative paths start at its directory, which it must then enter anew.
 */
MUST_CHECK int agent_scope_enter(struct fields *request, struct err *err);
