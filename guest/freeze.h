/* For PID 1 of a guest only. */
#pragma once

#include "vmm/base/err.h"

/* Stops every command's processes where they are, or lets them go on. */
MUST_CHECK int agent_freeze_commands(bool frozen, struct err *err);
