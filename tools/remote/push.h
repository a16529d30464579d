/* vmm push. */
#pragma once

#include "vmm/base/err.h"

MUST_CHECK int push_command(char **argv, struct err *err);
