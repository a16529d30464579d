/* `vmm image import`: tells the kinds of source apart. */
#pragma once

#include "vmm/base/err.h"

/* argv[0] is "import". */
MUST_CHECK int import_command(int argc, char **argv, struct err *err);
