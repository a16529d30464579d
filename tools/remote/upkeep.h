/* `vmm ls`, `vmm rm` and `vmm gc`, given an s3:// URL. */
#pragma once

#include "vmm/base/err.h"

MUST_CHECK int ls_command(char **argv, struct err *err);
MUST_CHECK int rm_command(char **argv, struct err *err);
MUST_CHECK int gc_command(char **argv, struct err *err);
