/* A command's result as JSON. */
#pragma once

#include "vmm/base/json.h"
#include "vmm/client/exec.h"

/* Adds only the outcome and usage to an object. */
void describe_result(json_t *object, const struct exec_result *result);
/* All of it, with the output. */
json_t *exec_json(const struct exec_result *result);
