/* Seccomp programs. tools/seccomp makes them at build time, since that takes over a millisecond. */
#pragma once

#include <linux/filter.h>

#include "vmm/jail/jail.h"

extern const struct sock_fprog jail_filters[FILTER_COUNT];
