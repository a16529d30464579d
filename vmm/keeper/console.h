/* A sandbox's console log: two files of a fixed size, the older of which is dropped. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

#define CONSOLE_FILE_BYTES (512 * KIB)

struct console_log {
	int folder; /* borrowed */
	int fd;     /* opened at the first output, as most sandboxes have none */
	uint64_t size;
	uint64_t files_dropped;
};

void console_append(struct console_log *log, struct slice text);
/* Moves what the non-blocking `pipe` holds, up to a bound, to the log. False once it has ended. */
bool console_pump(struct console_log *log, int pipe);
/* Adds to `err` the line with which the kernel or the agent gave up, if there is one. */
void console_add_last_words(const struct console_log *log, struct err *err);
