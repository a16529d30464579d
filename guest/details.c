#include "guest/details.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>

#define USER_PREFIX "user."
#define USER_PREFIX_LEN (sizeof(USER_PREFIX) - 1)
/* For the names of one file's attributes, and again for each value. */
#define MAX_ATTRIBUTE_BYTES (8 * KIB)

static bool is_user_attribute(const char *name)
{
	return !strncmp(name, USER_PREFIX, USER_PREFIX_LEN);
}

static void put_attributes(struct buf *out, const char *path)
{
	char names[MAX_ATTRIBUTE_BYTES], value[MAX_ATTRIBUTE_BYTES];
	ssize_t names_len = listxattr(path, names, sizeof(names));
	size_t end = out->len + AGENT_CHUNK_BYTES;

	for (ssize_t at = 0; at < names_len && out->len < end;
	     at += (ssize_t)strlen(names + at) + 1) {
		const char *name = names + at;
		ssize_t len = is_user_attribute(name) && !strchr(name, '=')
				      ? getxattr(path, name, value, sizeof(value))
				      : -1;

		if (len < 0 || memchr(value, '\0', (size_t)len))
			continue;

		size_t begun = put_begin(out, TAG_ATTRIBUTE);

		buf_printf(out, "%s=%.*s", name + USER_PREFIX_LEN, (int)len, value);
		buf_append(out, "", 1);
		put_end(out, begun);
	}
}

static void put_name(struct buf *out, uint16_t tag, const struct buf *table, uint32_t id)
{
	struct slice name = agent_name_of(table, id);

	if (!name.len || name.len > NAME_MAX || memchr(name.data, '\0', name.len))
		return;

	size_t begun = put_begin(out, tag);

	buf_append(out, name.data, name.len);
	buf_append(out, "", 1);
	put_end(out, begun);
}

static void put_destination(struct buf *out, const char *link)
{
	char resolved[PATH_MAX];
	struct stat file;

	if (!realpath(link, resolved) || stat(resolved, &file))
		return;
	put_str(out, TAG_RESOLVED, resolved);
	put_u64(out, TAG_RESOLVED_TYPE, agent_file_type_of(file.st_mode));
}

int agent_place_put(struct buf *out, const struct tree_place *place, const char *name,
		    const struct agent_names *names)
{
	struct agent_entry entry;
	char target[PATH_MAX];
	int rc = agent_entry_describe(place->dir, place->name, &place->file, &entry, target);

	/* A link in /proc may be unreadable, and that is no reason to hide it. */
	if (rc == -EACCES || rc == -ENOENT || rc == -EINVAL)
		entry.target = "";
	else if (rc)
		return rc;
	entry.name = name;
	entry.depth = place->depth;
	agent_entry_put_fields(out, &entry);
	if (!names)
		return 0;
	put_str(out, TAG_PATH, place->path);
	put_name(out, TAG_OWNER, &names->passwd, entry.uid);
	put_name(out, TAG_GROUP, &names->group, entry.gid);
	put_attributes(out, place->path);
	if (entry.type == FILE_SYMLINK)
		put_destination(out, place->path);
	return 0;
}

int agent_attributes_replace(int fd, struct slice request)
{
	char names[MAX_ATTRIBUTE_BYTES];
	ssize_t names_len = flistxattr(fd, names, sizeof(names));

	for (ssize_t at = 0; at < names_len; at += (ssize_t)strlen(names + at) + 1)
		if (is_user_attribute(names + at) && fremovexattr(fd, names + at))
			return -errno;
	for (struct slice field; field_next_tagged(&request, TAG_ATTRIBUTE, &field);) {
		const char *text = value_str(field), *equals = strchr(text, '=');

		if (equals - text > (ssize_t)(XATTR_NAME_MAX - USER_PREFIX_LEN))
			return -ENAMETOOLONG;
		snprintf(names, sizeof(names), USER_PREFIX "%.*s", (int)(equals - text), text);
		if (fsetxattr(fd, names, equals + 1, strlen(equals + 1), 0))
			return -errno;
	}
	return 0;
}
