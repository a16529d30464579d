/* Whether two pushed manifests are of one thing, however each host has laid it out in layers. */
#pragma once

#include "tools/remote/remote_manifest.h"

/* True only if every page is the same page of the same chunk, so equal pages may fail it. */
bool remotes_are_alike(const struct remote_manifest *a, const struct remote_manifest *b);
