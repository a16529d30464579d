/* s3://BUCKET[/PREFIX][/KIND]/NAME. As in the store, a slash in an image's name is written %. */
#pragma once

#include "tools/remote/remote_manifest.h"

struct remote_url {
	char base[PATH_MAX];   /* for s3_open */
	enum remote_kind kind; /* REMOTE_KIND_COUNT if the URL leaves it out */
	char name[NAME_BYTES];
};

MUST_CHECK int remote_url_parse(const char *text, struct remote_url *url, struct err *err);
/* Its manifest's key. */
struct store_path remote_key(enum remote_kind kind, const char *name);
/* Whether a key in a kind's folder belongs to another prefix, which lies inside this one. */
bool remote_key_is_nested(const char *key);
