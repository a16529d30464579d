#include <fcntl.h>
#include <search.h>
#include <stdlib.h>

#include "guest/entry.h"
#include "guest/tree.h"
#include "guest/walk.h"
#include "vmm/base/fd.h"

#define OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

struct linked_file {
	dev_t device;
	ino_t inode;
	uint64_t number;
};

struct sender {
	struct agent_stream *stream;
	struct tree_progress *progress;
	void *linked_files; /* a search.h tree */
	uint64_t last_link;
	unsigned mode;
};

int tree_open_source(const char *path, struct err *err)
{
	struct stat file;

	if (stat(path, &file))
		return err_sys(err, errno, "cannot read %s", path);
	if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode))
		return err_set(err, EINVAL, "cannot copy %s: it is not a file or a directory",
			       path);

	int fd = open(path, OPEN_FLAGS);

	return fd < 0 ? err_sys(err, errno, "cannot read %s", path) : fd;
}

static int compare_files(const void *left, const void *right)
{
	const struct linked_file *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->inode > b->inode) - (a->inode < b->inode);
}

/* Numbers a file that has several names. If it was sent before, the entry becomes a link to it. */
static int note_links(struct sender *sender, const struct stat *file, struct agent_entry *entry)
{
	struct linked_file *key = malloc(sizeof(*key)), **found = NULL;

	if (key) {
		*key = (struct linked_file){file->st_dev, file->st_ino, sender->last_link + 1};
		found = tsearch(key, &sender->linked_files, compare_files);
	}
	if (found && *found == key) {
		entry->link = ++sender->last_link;
		return 0;
	}
	free(key);
	if (!found)
		return -ENOMEM;
	entry->link = (*found)->number;
	entry->type = FILE_HARD_LINK;
	return 0;
}

/* `content` is open if the entry is a regular file. */
static int send_entry(struct sender *sender, struct agent_entry *entry, int content,
		      const char *path, struct err *err)
{
	/* No receiver uses these, and a guest has no business knowing the host's. */
	entry->uid = entry->gid = 0;
	entry->inode = 0;
	entry->ctime_ns = 0;
	if (sender->mode)
		entry->mode = sender->mode |
			      (entry->type == FILE_DIRECTORY ? (sender->mode & 0444) >> 2 : 0);
	agent_entry_put(&sender->stream->out, entry);
	tree_progress_add(sender->progress, 1, 0);

	int rc = agent_stream_pace(sender->stream, err);

	if (rc || entry->type != FILE_REGULAR)
		return rc;
	return tree_send_content(sender->stream, content, UINT64_MAX, path, sender->progress, err);
}

static int send_place(void *context, const struct tree_place *place, struct err *err)
{
	struct sender *sender = context;
	struct stat file = place->file;
	struct agent_entry entry = {0};
	char target[PATH_MAX];
	SCOPED_FD content = -1;
	int rc = 0;

	if (place->depth > AGENT_TREE_MAX_DEPTH)
		return err_set(err, ELOOP,
			       "cannot copy a tree that is over %d directories deep: %s",
			       AGENT_TREE_MAX_DEPTH, place->path);
	if (S_ISREG(file.st_mode)) {
		content = openat(place->dir, place->name, OPEN_FLAGS | O_NOFOLLOW);
		rc = content < 0 || fstat(content, &file) ? -errno : 0;
	}
	if (!rc)
		rc = agent_entry_describe(place->dir, place->name, &file, &entry, target);
	if (!rc && S_ISREG(file.st_mode) && file.st_nlink > 1)
		rc = note_links(sender, &file, &entry);
	if (rc)
		return rc == -ENOENT ? 0 : err_sys(err, rc, "cannot read %s", place->path);
	if (S_ISSOCK(file.st_mode) || S_ISCHR(file.st_mode) || S_ISBLK(file.st_mode)) {
		sender->progress->skipped++;
		return 0;
	}
	entry.depth = place->depth;
	rc = send_entry(sender, &entry, content, place->path, err);
	return !rc && entry.type == FILE_DIRECTORY ? TREE_DESCEND : rc;
}

int tree_send(struct agent_stream *stream, int source, const char *path, uint16_t end,
	      struct tree_progress *progress, struct err *err)
{
	return tree_send_with_mode(stream, source, path, 0, end, progress, err);
}

int tree_send_with_mode(struct agent_stream *stream, int source, const char *path, unsigned mode,
			uint16_t end, struct tree_progress *progress, struct err *err)
{
	struct sender sender = {.stream = stream, .progress = progress, .mode = mode};
	struct tree_visitor visitor = {.visit = send_place, .context = &sender};
	struct agent_entry top = {0};
	char target[PATH_MAX];
	struct stat file;
	int rc = fstat(source, &file) ? -errno
				      : agent_entry_describe(source, "", &file, &top, target);

	if (rc)
		return err_sys(err, rc, "cannot read %s", path);
	rc = send_entry(&sender, &top, source, path, err);
	if (!rc && top.type == FILE_DIRECTORY)
		rc = tree_walk(source, path, &visitor, err);
	tdestroy(sender.linked_files, free);
	if (rc)
		return rc;

	size_t begun = frame_begin(&stream->out, end);

	if (progress->skipped)
		put_u64(&stream->out, TAG_SKIPPED, progress->skipped);
	frame_end(&stream->out, begun);
	return 0;
}
