/* Diagnostics about what a guest did wrong. They go to stderr, which the keeper logs. */
#pragma once

#include "vmm/base/util.h"

/* One per source of messages. Zero-initialise it. */
struct log_limit {
	unsigned printed;
};

/* Prints the first few messages of a source and no more, so that a guest cannot flood the log. */
void log_limited(struct log_limit *limit, const char *format, ...) PRINTF_LIKE(2);
