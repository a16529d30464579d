/* The keys file. Each line is NAME KEY [QUOTA=VALUE]... [operator]. */
#pragma once

#include "tools/serve/tenant.h"

#define KEY_BYTES 129

struct key_line {
	char name[TENANT_NAME_BYTES], key[KEY_BYTES];
	uint64_t quota[QUOTA_COUNT];
	bool is_operator;
};

bool tenant_name_is_valid(const char *name);

/* Appends a struct key_line for each. `path` is for messages, which never repeat a key. */
MUST_CHECK int keys_parse(const char *path, struct slice text, struct buf *lines, struct err *err);
MUST_CHECK int keys_read(const char *path, struct buf *lines, struct err *err);
/* Adds a new key for `name`, unless `only_if_empty` and the file has something in it. */
MUST_CHECK int keys_add(const char *path, const char *name, bool only_if_empty, char key[KEY_BYTES],
			struct err *err);
