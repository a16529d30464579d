/* Sandboxes as E2B's API describes them. */
#pragma once

#include "tools/serve/hosted.h"

/* It tells the SDKs which features to use. */
#define ENVD_VERSION "0.6.4"

/* What a client needs to reach it, tokens included. */
json_t *sandbox_json(struct hosted *sandbox);
/* The same with its state and settings. */
json_t *sandbox_json_detail(struct hosted *sandbox, const struct sandbox_info *info);
