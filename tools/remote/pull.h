/* vmm pull. */
#pragma once

#include "vmm/base/err.h"

MUST_CHECK int pull_command(char **argv, struct err *err);
