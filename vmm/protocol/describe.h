/* JSON that the audit trail and the command line both show. */
#pragma once

#include "snapshot/sandbox_dir.h"
#include "vmm/base/json.h"

/* An object with the members "limits" and "scope". */
json_t *describe_policy(const struct sandbox_record *record);
/* For each mechanism, whether it is in force. */
json_t *describe_jail(unsigned waived);
