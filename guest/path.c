#include "guest/path.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

int agent_path_join(char *path, const char *dir, const char *name)
{
	size_t dir_len = strlen(dir), name_len = strlen(name);

	if (dir_len + 1 + name_len >= PATH_MAX)
		return -ENAMETOOLONG;

	char *end = mempcpy(path, dir, dir_len);

	if (dir_len && end[-1] != '/')
		*end++ = '/';
	memcpy(end, name, name_len + 1);
	return 0;
}

int agent_path_split(const char *path, struct agent_path_parts *parts)
{
	size_t end = strlen(path);

	if (!end || end >= PATH_MAX)
		return end ? -ENAMETOOLONG : -ENOENT;
	parts->trailing_slash = path[end - 1] == '/';
	while (end && path[end - 1] == '/')
		end--;

	size_t start = end;

	while (start && path[start - 1] != '/')
		start--;
	if (end - start > NAME_MAX)
		return -ENAMETOOLONG;
	*(char *)mempcpy(parts->dir, path, start) = '\0';
	*(char *)mempcpy(parts->name, path + start, end - start) = '\0';
	if (!start)
		text_copy(parts->dir, sizeof(parts->dir), end ? "." : "/");
	if (!end)
		text_copy(parts->name, sizeof(parts->name), ".");
	return 0;
}

bool agent_name_is_plain(const char *name)
{
	return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && strcmp(name, ".") != 0 &&
	       strcmp(name, "..") != 0;
}

int agent_make_directory(const char *path, mode_t mode, struct agent_owner owner)
{
	struct agent_path_parts parts;
	struct stat made;
	int rc = agent_path_split(path, &parts);

	if (rc)
		return rc;

	/* By descriptor, so that root cannot be led to change something swapped in meanwhile. */
	SCOPED_FD dir = open(parts.dir, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0 || mkdirat(dir, parts.name, 0700))
		return -errno;

	SCOPED_FD fd = openat(dir, parts.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 || fstat(fd, &made) || fchmod(fd, mode | (made.st_mode & S_ISGID)))
		return -errno;
	return geteuid() == 0 && fchown(fd, owner.uid, owner.gid) ? -errno : 0;
}

int agent_make_parents(const char *path, struct agent_owner owner)
{
	struct agent_path_parts parts;
	int rc = agent_path_split(path, &parts);

	for (char *slash = parts.dir; !rc && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		rc = agent_make_directory(parts.dir, 0755, owner);
		rc = rc == -EEXIST ? 0 : rc;
		*slash = '/';
	}
	return rc;
}
