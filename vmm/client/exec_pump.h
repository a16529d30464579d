/* Stands in for a running command until it ends. For exec.c only. */
#pragma once

#include "vmm/client/call.h"
#include "vmm/client/exec.h"

/* `stream` has an AGENT_EXEC or an AGENT_ATTACH queued. */
MUST_CHECK int exec_pump(const struct dialer *dialer, struct agent_stream *stream,
			 const struct exec_options *options, struct exec_result *result,
			 struct err *err);
