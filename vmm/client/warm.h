/* The process that an image leaves running in each of its templates. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/client/dialer.h"

#define DEFAULT_READY_MS (5 * 60 * 1000ULL)

/* Runs the CONFIG_START of `config` detached, and returns once its CONFIG_READY has succeeded. */
MUST_CHECK int warm_start(const struct dialer *dialer, struct slice config, struct err *err);
/* Runs its CONFIG_REHEARSE, or else `true`. The command's own failure is no error. */
MUST_CHECK int warm_rehearse(const struct dialer *dialer, struct slice config, struct err *err);
