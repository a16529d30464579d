/* Showing what the network refused while a command ran. */
#pragma once

#include "vmm/client/exec.h"

/* On stderr. `sandbox` is the one that vmm net would change, or NULL if it is gone. */
void print_denied(const struct exec_result *result, const char *sandbox);
