/* AGENT_ENTRY: one file, as stat, list, scan and trees describe it. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "guest/protocol.h"

struct agent_entry {
	const char *name;
	const char *target; /* NULL unless it is a symbolic link */
	enum agent_file_type type;
	uint32_t mode, uid, gid;
	uint64_t depth, size, inode, link;
	int64_t mtime_ns, ctime_ns;
};

enum agent_file_type agent_file_type_of(mode_t mode);
/* `file` is the status of `path` in `dir`. A link's target is read into `target`. */
MUST_CHECK int agent_entry_describe(int dir, const char *path, const struct stat *file,
				    struct agent_entry *entry, char target[static PATH_MAX]);

/* Appends a whole frame. Fields that are 0 are left out. */
void agent_entry_put(struct buf *out, const struct agent_entry *entry);
/* The same without the frame. */
void agent_entry_put_fields(struct buf *out, const struct agent_entry *entry);
/*
 * Checks an untrusted payload, whose strings the entry borrows. Below depth 0, the name is then
 * one component that leads downwards.
 */
MUST_CHECK bool agent_entry_get(struct slice payload, struct agent_entry *entry);

struct timespec agent_entry_mtime(const struct agent_entry *entry);
