/* A tool's arguments, which are checked against the very schema that the client is shown. */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/json.h"

/* Knows only the keywords that toolbox.c uses. An argument that is null counts as absent. */
MUST_CHECK int arguments_check(json_t *schema, json_t *arguments, struct err *err);

/* For a string that cannot hold a NUL: a name, a path or a command. "" gives NULL too. */
MUST_CHECK int argument_text(const json_t *arguments, const char *name, const char **text,
			     struct err *err);
/* These give an empty slice, or `fallback`, for one that is absent. */
struct slice argument_bytes(const json_t *arguments, const char *name);
uint64_t argument_count(const json_t *arguments, const char *name, uint64_t fallback);
