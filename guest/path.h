/* Taking paths apart, and making directories. Buffers hold PATH_MAX bytes. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "vmm/base/err.h"

struct agent_owner {
	uid_t uid;
	gid_t gid;
};

/* What is made belongs to whoever makes it. */
#define AGENT_OWNER_UNCHANGED ((struct agent_owner){(uid_t)-1, (gid_t)-1})

MUST_CHECK int agent_path_join(char *path, const char *dir, const char *name);

struct agent_path_parts {
	char dir[PATH_MAX];
	char name[NAME_MAX + 1]; /* "." for the root */
	bool trailing_slash;
};

MUST_CHECK int agent_path_split(const char *path, struct agent_path_parts *parts);
/* Whether `name` is one component that leads downwards. */
bool agent_name_is_plain(const char *name);

/* The mode is exact: no umask applies. */
int agent_make_directory(const char *path, mode_t mode, struct agent_owner owner);
/* Makes the missing directories above the last component. */
MUST_CHECK int agent_make_parents(const char *path, struct agent_owner owner);
