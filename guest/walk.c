#include "guest/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/fd.h"

/* Deeper directories are closed on the way down, and found again through "..". */
#define OPEN_LEVELS 64

struct level {
	struct level *up;
	int fd;
	struct stat file;
	size_t depth, path_len;
	struct buf names; /* one after another, each with its NUL */
	const char **sorted;
	size_t count, next;
};

struct walk {
	const struct tree_visitor *visitor;
	struct level *level;
	struct buf path;
};

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int read_names(struct level *level)
{
	_Alignas(struct dirent64) char batch[16 * KIB];
	ssize_t len;

	while ((len = getdents64(level->fd, batch, sizeof(batch))) > 0) {
		for (ssize_t at = 0; at < len; at += ((struct dirent64 *)(batch + at))->d_reclen) {
			const char *name = batch + at + offsetof(struct dirent64, d_name);

			if (!strcmp(name, ".") || !strcmp(name, ".."))
				continue;
			buf_append(&level->names, name, strlen(name) + 1);
			level->count++;
		}
	}
	if (len < 0 && errno != ENOENT)
		return -errno;
	level->sorted = calloc(level->count + 1, sizeof(*level->sorted));
	if (!level->sorted || level->names.failed)
		return -ENOMEM;
	for (size_t i = 0, at = 0; i < level->count; at += strlen(level->sorted[i++]) + 1)
		level->sorted[i] = (const char *)level->names.data + at;
	qsort(level->sorted, level->count, sizeof(*level->sorted), compare_names);
	return 0;
}

static const char *path_text(const struct walk *walk)
{
	return walk->path.failed ? "a directory" : (const char *)walk->path.data;
}

static int enter(struct walk *walk, int dir, const char *name, struct err *err)
{
	SCOPED_FD fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct level *up = walk->level;

	if (fd < 0 && up && (errno == ENOENT || errno == ENOTDIR))
		return 0;

	struct level *level = fd < 0 ? NULL : calloc(1, sizeof(*level));

	if (!level)
		return err_sys(err, errno, "cannot read %s", path_text(walk));
	level->up = up;
	level->fd = fd_take(&fd);
	level->depth = up ? up->depth + 1 : 1;
	level->path_len = walk->path.len;
	walk->level = level;
	if (up && up->depth > OPEN_LEVELS)
		fd_close(&up->fd);

	int rc = fstat(level->fd, &level->file) ? -errno : read_names(level);

	return rc ? err_sys(err, rc, "cannot read %s", path_text(walk)) : 0;
}

static void drop_level(struct walk *walk)
{
	struct level *level = walk->level;

	walk->level = level->up;
	fd_close(&level->fd);
	buf_free(&level->names);
	free(level->sorted);
	free(level);
}

static struct tree_place place_of(struct walk *walk, const struct level *level, size_t index)
{
	const char *name = level->sorted[index];

	walk->path.len = level->path_len;

	bool has_slash = walk->path.len && walk->path.data[walk->path.len - 1] == '/';

	buf_printf(&walk->path, "%s%s", has_slash ? "" : "/", name);
	return (struct tree_place){
		.dir = level->fd, .name = name, .path = path_text(walk), .depth = level->depth};
}

static int leave(struct walk *walk, struct err *err)
{
	struct level *up = walk->level->up;
	struct stat left = walk->level->file, found;

	if (up && up->fd < 0) {
		up->fd = openat(walk->level->fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (up->fd < 0 || fstat(up->fd, &found) || found.st_dev != up->file.st_dev ||
		    found.st_ino != up->file.st_ino)
			return err_set(err, EAGAIN, "a directory moved while it was being read: %s",
				       path_text(walk));
	}
	drop_level(walk);
	if (!up || !walk->visitor->leave)
		return 0;

	struct tree_place place = place_of(walk, up, up->next - 1);

	place.file = left;
	return walk->visitor->leave(walk->visitor->context, &place, err);
}

static int visit_next(struct walk *walk, struct err *err)
{
	struct tree_place place = place_of(walk, walk->level, walk->level->next++);

	if (fstatat(place.dir, place.name, &place.file, AT_SYMLINK_NOFOLLOW))
		return errno == ENOENT ? 0 : err_sys(err, errno, "cannot read %s", place.path);

	int rc = walk->visitor->visit(walk->visitor->context, &place, err);

	return rc == TREE_DESCEND ? enter(walk, place.dir, place.name, err) : rc;
}

int tree_walk(int top, const char *path, const struct tree_visitor *visitor, struct err *err)
{
	struct walk walk = {.visitor = visitor};

	buf_printf(&walk.path, "%s", path);

	int rc = enter(&walk, top, ".", err);

	while (!rc && walk.level)
		rc = walk.level->next < walk.level->count ? visit_next(&walk, err)
							  : leave(&walk, err);
	while (walk.level)
		drop_level(&walk);
	buf_free(&walk.path);
	return rc;
}
