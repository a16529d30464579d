#include "guest/protect.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <linux/fs.h>

#include "guest/path.h"
#include "guest/walk.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define MAX_LINKS 40

/* A path being resolved, one component at a time. */
struct descent {
	const struct agent_protection *protection;
	int dir;
	char name[NAME_MAX + 1]; /* in `dir` */
	char rest[PATH_MAX];     /* what follows `name` */
	unsigned links;
	bool done;
};

/* An access list that grants writing shows in the group's bits. */
static bool users_can_change(const struct stat *file)
{
	return file->st_uid != 0 || (file->st_mode & (S_IWGRP | S_IWOTH));
}

static bool is_read_only(int fd)
{
	struct statvfs system;

	return !fstatvfs(fd, &system) && (system.f_flag & ST_RDONLY);
}

static int get_flags(int dir, const char *name, int *flags)
{
	SCOPED_FD fd = openat(dir, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);

	return fd < 0 || ioctl(fd, FS_IOC_GETFLAGS, flags) ? -errno : fd_take(&fd);
}

/* Whether a user could make, remove or rename `entry` in `dir`. NULL is one that is missing. */
static bool users_can_replace(int dir, const struct stat *entry)
{
	struct stat parent;
	int flags = 0;

	if (fstat(dir, &parent))
		return true;
	if (!users_can_change(&parent) || is_read_only(dir))
		return false;
	if (entry && (parent.st_mode & S_ISVTX) && !parent.st_uid && !entry->st_uid)
		return false;

	SCOPED_FD fd = get_flags(dir, ".", &flags);

	return fd < 0 || !(flags & FS_IMMUTABLE_FL);
}

/* Returns whether that was a change. */
static int make_immutable(int dir, const char *name)
{
	int flags = 0;
	SCOPED_FD fd = get_flags(dir, name, &flags);

	if (fd < 0)
		return fd == -ENOTTY ? -ENOTSUP : fd;
	if ((flags & FS_IMMUTABLE_FL) || is_read_only(fd))
		return 0;
	/* A touch has an overlay copy the file up, to a file system with other flags than ext4's.
	 */
	if (futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}) ||
	    ioctl(fd, FS_IOC_GETFLAGS, &flags))
		return -errno;
	flags |= FS_IMMUTABLE_FL;
	return ioctl(fd, FS_IOC_SETFLAGS, &flags) ? -errno : 1;
}

static bool same_namespace(int proc, const char *pid, const char *kind)
{
	char path[NAME_MAX + 16];
	struct stat theirs, ours;

	snprintf(path, sizeof(path), "%s/ns/%s", pid, kind);
	if (fstatat(proc, path, &theirs, 0))
		return true; /* it has gone */
	snprintf(path, sizeof(path), "self/ns/%s", kind);
	return !fstatat(proc, path, &ours, 0) && ours.st_ino == theirs.st_ino;
}

static bool would_miss_pins(int proc, const char *pid)
{
	char path[NAME_MAX + 16];

	snprintf(path, sizeof(path), "%s/exe", pid); /* kernel threads have none */
	return *pid >= '1' && *pid <= '9' && !faccessat(proc, path, F_OK, 0) &&
	       !(same_namespace(proc, pid, "mnt") && same_namespace(proc, pid, "user"));
}

static int refuse_other_namespaces(struct err *err)
{
	DIR *proc = opendir("/proc");
	int rc = 0;

	if (!proc)
		return err_sys(err, errno, "cannot list the processes");
	for (struct dirent *entry; !rc && (entry = readdir(proc));)
		if (would_miss_pins(dirfd(proc), entry->d_name))
			rc = err_set(
				err, EBUSY,
				"process %s is in a namespace of its own, where that would not "
				"hold (end it before taking the snapshot)",
				entry->d_name);
	closedir(proc);
	return rc;
}

static int forbid_user_namespaces(struct err *err)
{
	SCOPED_FD fd = open("/proc/sys/user/max_user_namespaces", O_WRONLY | O_CLOEXEC);
	int rc = fd < 0 ? -errno : fd_write_all(fd, "0", 1);

	return rc ? err_sys(err, rc, "cannot turn user namespaces off") : 0;
}

static bool is_mount_point(int fd)
{
	struct statx file;

	return !statx(fd, "", AT_EMPTY_PATH, 0, &file) &&
	       (file.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int open_entry(const struct descent *at)
{
	return openat(at->dir, at->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

/* Afterwards `entry` is the new mount. */
static int pin(const struct descent *at, int *entry, struct err *err)
{
	int rc = forbid_user_namespaces(err);

	if (rc || is_mount_point(*entry))
		return rc;

	SCOPED_FD copy = open_tree(
		*entry, "", AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (copy < 0 ||
	    move_mount(copy, "", *entry, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH))
		return err_sys(err, errno, "cannot mount %s on itself", at->name);
	fd_close(entry);
	*entry = open_entry(at);
	if (*entry < 0 || !is_mount_point(*entry))
		return err_set(err, EBUSY, "%s was moved meanwhile", at->name);
	return refuse_other_namespaces(err);
}

static bool takes_flags(const struct stat *file)
{
	return S_ISREG(file->st_mode) || S_ISDIR(file->st_mode);
}

/* Its directory has been dealt with, so only the file's own permissions matter. */
static int lock_place(void *context, const struct tree_place *place, struct err *err)
{
	int rc = takes_flags(&place->file) && users_can_change(&place->file)
			 ? make_immutable(place->dir, place->name)
			 : 0;

	(void)context;
	if (rc < 0)
		return err_sys(err, rc, "cannot make %s immutable", place->path);
	return S_ISDIR(place->file.st_mode) ? TREE_DESCEND : 0;
}

static int lock(const struct descent *at, int entry, const struct stat *file, struct err *err)
{
	int changed = users_can_change(file) || users_can_replace(at->dir, file)
			      ? make_immutable(at->dir, at->name)
			      : 0;

	if (changed < 0)
		return err_sys(err, changed, "cannot make %s immutable", at->name);
	if (!S_ISDIR(file->st_mode) || (at->protection->repeated && !changed))
		return 0;
	return tree_walk(entry, at->name, &(struct tree_visitor){.visit = lock_place}, err);
}

/* It belongs to the directory's owner, who must be able to use a directory on the way. */
static int make_placeholder(const struct descent *at)
{
	const char *content = at->protection->placeholder;
	bool directory = at->rest[0] == '/';
	int flags = directory ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL;
	struct stat parent;

	if (fstat(at->dir, &parent) || (directory && mkdirat(at->dir, at->name, 0755)))
		return -errno;

	SCOPED_FD fd = openat(at->dir, at->name, flags | O_NOFOLLOW | O_CLOEXEC, 0644);

	if (fd < 0 || fchown(fd, parent.st_uid, parent.st_gid))
		return -errno;
	return directory ? 0 : fd_write_all(fd, content, strlen(content));
}

static int follow_link(struct descent *at, int link)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(link, "", target, sizeof(target));

	if (len < 0)
		return -errno;
	if (++at->links > MAX_LINKS)
		return -ELOOP;
	if (text_copy(target + len, sizeof(target) - (size_t)len, at->rest) ||
	    text_copy(at->rest, sizeof(at->rest), target))
		return -ENAMETOOLONG;
	if (target[0] == '/') {
		fd_close(&at->dir);
		at->dir = open("/", O_PATH | O_CLOEXEC);
	}
	return at->dir < 0 ? -errno : 0;
}

/* A path that has run out, as "/" does, goes on with ".". */
static int take_name(struct descent *at)
{
	const char *start = at->rest + strspn(at->rest, "/");
	size_t len = strcspn(start, "/");

	if (len > NAME_MAX)
		return -ENAMETOOLONG;
	*(char *)mempcpy(at->name, len ? start : ".", len ? len : 1) = '\0';
	memmove(at->rest, start + len, strlen(start + len) + 1);
	return 0;
}

/* Leaves `entry` at -1 if the name is missing and no user could make it. */
static int find_next(struct descent *at, int *entry, struct stat *file)
{
	int rc = take_name(at);

	if (rc)
		return rc;
	*entry = open_entry(at);
	if (*entry < 0 && errno == ENOENT) {
		if (!users_can_replace(at->dir, NULL))
			return 0;
		rc = make_placeholder(at);
		if (rc)
			return rc;
		*entry = open_entry(at);
	}
	return *entry < 0 || fstat(*entry, file) ? -errno : 0;
}

static int step(struct descent *at, struct err *err)
{
	SCOPED_FD entry = -1;
	struct stat file = {0};
	int rc = find_next(at, &entry, &file);
	bool last = !at->rest[strspn(at->rest, "/")];

	if (rc)
		return err_sys(err, rc, "cannot find or make %s", at->name);
	at->done = !S_ISLNK(file.st_mode) && (last || !S_ISDIR(file.st_mode));
	if (entry < 0)
		return 0;
	if (at->done && takes_flags(&file))
		return lock(at, entry, &file, err);
	/* A link to /dev/null is the usual way to do without a file, and holds nothing. */
	if (at->done && !S_ISCHR(file.st_mode))
		return err_set(err, EINVAL, "%s is neither a file nor a directory", at->name);
	if (agent_name_is_plain(at->name) && users_can_replace(at->dir, &file))
		rc = pin(at, &entry, err);
	if (rc || at->done)
		return rc;
	if (S_ISLNK(file.st_mode)) {
		rc = follow_link(at, entry);
		return rc ? err_sys(err, rc, "cannot follow the link %s", at->name) : 0;
	}
	fd_close(&at->dir);
	at->dir = fd_take(&entry);
	return 0;
}

int agent_protect(const struct agent_protection *protection, struct err *err)
{
	struct descent at = {.protection = protection, .dir = open("/", O_PATH | O_CLOEXEC)};
	int rc = 0;

	if (at.dir < 0)
		rc = err_sys(err, errno, "cannot open the root");
	else if (text_copy(at.rest, sizeof(at.rest), protection->path))
		rc = err_set(err, ENAMETOOLONG, "the path is too long");
	while (!rc && !at.done)
		rc = step(&at, err);
	fd_close(&at.dir);
	return rc ? err_wrap(err, rc, "cannot protect %.256s", protection->path) : 0;
}
