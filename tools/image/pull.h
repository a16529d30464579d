/* `vmm image pull`. */
#pragma once

#include "vmm/base/err.h"

/* `argv` holds the words after "pull". */
MUST_CHECK int pull_command(int argc, char **argv, struct err *err);
/* The other end of vmm/client/pull.h. */
MUST_CHECK int pull_for_client(const char *reference, struct err *err);
