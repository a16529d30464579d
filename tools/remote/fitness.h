/* Whether this host can run what a bucket holds. */
#pragma once

#include "snapshot/manifest.h"

/* A machine's state is judged by a jailed monitor, which bin/vmm starts. An image needs no KVM. */
MUST_CHECK int fitness_check(const struct manifest *manifest, unsigned waived, struct err *err);
