/* The agent's entries and changes, as E2B spells them. */
#pragma once

#include "vmm/base/json.h"

/* The extended attributes under `user.` that hold a file's metadata. */
#define METADATA_PREFIX "e2b."

/* Each takes the untrusted payload of a frame, and gives NULL if it is malformed. */
json_t *file_entry_json(struct slice entry);
json_t *file_change_json(struct slice change);
