/* What the routes of templates, builds and uploads share. They begin with shelf_begin. */
#pragma once

#include "tools/serve/shelf.h"

/* Declares the key's shelf, and holds its lock to the end of the scope. */
#define LOCKED_SHELF(name, exchange)                                                               \
	struct shelf *name = (exchange)->state;                                                    \
	SCOPED_LOCK(&(name)->lock)

/* The newest version of the template that `text` names, or NULL after a 404. Hold the lock. */
struct version *template_find(struct exchange *exchange, const char *text, struct label *label);

/* Adds the texts in `list`, which may be NULL, to the object `tags`. */
MUST_CHECK int template_read_tags(struct exchange *exchange, json_t *list, json_t *tags);
/* The other way. */
json_t *template_tag_list(json_t *tags);
