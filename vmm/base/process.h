/* Setting up a process that runs by itself. */
#pragma once

#include <signal.h>

#include "vmm/base/util.h"

/* Blocks SIGTERM, SIGINT and SIGHUP as `how` says to sigprocmask, and returns them for signalfd. */
sigset_t process_block_termination(int how);
/* Points stdin, stdout and stderr, which must be open, at /dev/null. 0 or a negative errno. */
MUST_CHECK int process_silence_streams(void);
