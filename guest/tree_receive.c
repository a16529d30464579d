#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/draft.h"
#include "guest/entry.h"
#include "guest/tree.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define OPEN_DIRECTORY (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct attributes {
	mode_t mode;
	struct timespec mtime;
};

struct open_directory {
	int fd;
	size_t path_len;
	bool made; /* one that was there already keeps its own owner, mode and time */
	struct attributes attributes;
};

struct receiver {
	struct agent_stream *stream;
	const struct tree_destination *destination;
	struct tree_progress *progress;
	int parent;          /* the directory that holds the top */
	char top[PATH_MAX];  /* for messages */
	char path[PATH_MAX]; /* of the latest entry, below the top */
	size_t open_count;   /* directories[d] is the open one of depth d */
	struct open_directory directories[AGENT_TREE_MAX_DEPTH + 1];
	struct agent_draft draft; /* the file that AGENT_DATA goes to */
	struct attributes draft_attributes;
	struct buf link_paths, link_offsets;
};

static int fail(const struct receiver *receiver, int code, struct err *err)
{
	return err_sys(err, code, "cannot write %.300s%s%.300s", receiver->top,
		       receiver->path[0] ? "/" : "", receiver->path);
}

static struct attributes attributes_of(const struct receiver *receiver,
				       const struct agent_entry *entry)
{
	mode_t allowed = receiver->destination->trusted_sender ? 07777 : 01777;

	return (struct attributes){entry->mode & allowed, agent_entry_mtime(entry)};
}

static bool changes_owner(const struct receiver *receiver)
{
	return receiver->destination->owner.uid != AGENT_OWNER_UNCHANGED.uid;
}

/* The owner comes first, since changing it clears the set-id bits. */
static int apply(const struct receiver *receiver, int fd, struct attributes attributes)
{
	struct agent_owner owner = receiver->destination->owner;
	struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, attributes.mtime};

	if (changes_owner(receiver) && fchown(fd, owner.uid, owner.gid))
		return -errno;
	return fchmod(fd, attributes.mode) || futimens(fd, times) ? -errno : 0;
}

static int finish_file(struct receiver *receiver)
{
	struct agent_draft *draft = &receiver->draft;

	if (draft->fd < 0)
		return 0;

	int rc = draft->in_place ? 0 : apply(receiver, draft->fd, receiver->draft_attributes);

	return rc ? rc : agent_draft_commit(draft);
}

/* A directory gets its mode last, as that may forbid writing, and writing changes its time. */
static int finish_directories(struct receiver *receiver, size_t keep)
{
	int rc = 0;

	while (receiver->open_count > keep) {
		struct open_directory *dir = &receiver->directories[--receiver->open_count];
		int applied = dir->made ? apply(receiver, dir->fd, dir->attributes) : 0;

		rc = rc ? rc : applied;
		fd_close(&dir->fd);
	}
	return rc;
}

static int make_directory(struct receiver *receiver, int parent, const char *name,
			  const struct agent_entry *entry)
{
	struct open_directory *dir = &receiver->directories[receiver->open_count];

	dir->made = !mkdirat(parent, name, 0700);
	if (!dir->made && errno != EEXIST)
		return -errno;
	dir->fd = openat(parent, name, OPEN_DIRECTORY);
	if (dir->fd < 0)
		return -errno;
	dir->path_len = strlen(receiver->path);
	dir->attributes = attributes_of(receiver, entry);
	receiver->open_count++;
	return 0;
}

static int remember_link(struct receiver *receiver, uint64_t number)
{
	size_t offset = receiver->link_paths.len;

	if (number != receiver->link_offsets.len / sizeof(offset) + 1)
		return -EPROTO;
	if (offset + receiver->link_offsets.len > TREE_MAX_LINK_BYTES)
		return -EMLINK;
	buf_append(&receiver->link_offsets, &offset, sizeof(offset));
	buf_append(&receiver->link_paths, receiver->path, strlen(receiver->path) + 1);
	return receiver->link_offsets.failed || receiver->link_paths.failed ? -ENOMEM : 0;
}

static int make_file(struct receiver *receiver, int parent, const char *name,
		     const struct agent_entry *entry)
{
	/* Only the host's user chooses a device to write to, by naming it as the destination. */
	bool chosen = receiver->destination->trusted_sender || !entry->depth;
	int rc = entry->link ? remember_link(receiver, entry->link) : 0;

	receiver->draft_attributes = attributes_of(receiver, entry);
	if (rc)
		return rc;
	if (chosen && agent_draft_cannot_replace(parent, name))
		return agent_draft_begin_in_place(&receiver->draft, parent, name,
						  O_TRUNC | O_NOFOLLOW);
	return agent_draft_begin(&receiver->draft, parent, name);
}

static int make_hard_link(struct receiver *receiver, int parent, const char *name, uint64_t number)
{
	const size_t *offsets = (const size_t *)receiver->link_offsets.data;
	char path[PATH_MAX], *component = path;
	SCOPED_FD held = -1;
	int dir = receiver->directories[0].fd;

	if (!number || number > receiver->link_offsets.len / sizeof(*offsets))
		return -EPROTO;
	text_copy(path, sizeof(path),
		  (const char *)receiver->link_paths.data + offsets[number - 1]);
	for (char *slash; (slash = strchr(component, '/')); component = slash + 1) {
		*slash = '\0';
		dir = openat(dir, component, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		fd_close(&held);
		held = dir;
		if (dir < 0)
			return -errno;
	}
	return linkat(dir, component, parent, name, 0) ? -errno : 0;
}

static int make_symlink(struct receiver *receiver, int parent, const struct agent_entry *entry)
{
	struct agent_owner owner = receiver->destination->owner;
	struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, agent_entry_mtime(entry)};

	if (symlinkat(entry->target, parent, entry->name) ||
	    (changes_owner(receiver) &&
	     fchownat(parent, entry->name, owner.uid, owner.gid, AT_SYMLINK_NOFOLLOW)))
		return -errno;
	return utimensat(parent, entry->name, times, AT_SYMLINK_NOFOLLOW) ? -errno : 0;
}

static int make_fifo(struct receiver *receiver, int parent, const struct agent_entry *entry)
{
	if (mkfifoat(parent, entry->name, 0600))
		return -errno;

	SCOPED_FD fd = openat(parent, entry->name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 ? -errno : apply(receiver, fd, attributes_of(receiver, entry));
}

static int make_below_top(struct receiver *receiver, const struct agent_entry *entry)
{
	const struct open_directory *parent = &receiver->directories[entry->depth - 1];
	char *end = receiver->path + parent->path_len;

	if (parent->path_len + (parent->path_len != 0) + strlen(entry->name) > AGENT_TREE_MAX_PATH)
		return -ENAMETOOLONG;
	if (parent->path_len)
		*end++ = '/';
	memcpy(end, entry->name, strlen(entry->name) + 1);
	if (entry->type == FILE_DIRECTORY)
		return make_directory(receiver, parent->fd, entry->name, entry);
	if (entry->type == FILE_REGULAR)
		return make_file(receiver, parent->fd, entry->name, entry);
	if (entry->type != FILE_SYMLINK && entry->type != FILE_HARD_LINK &&
	    entry->type != FILE_FIFO)
		return -EPROTO;
	if (unlinkat(parent->fd, entry->name, 0) && errno != ENOENT)
		return -errno;
	if (entry->type == FILE_HARD_LINK)
		return make_hard_link(receiver, parent->fd, entry->name, entry->link);
	return entry->type == FILE_FIFO ? make_fifo(receiver, parent->fd, entry)
					: make_symlink(receiver, parent->fd, entry);
}

/* These are symbolic links that must be written through, whoever the sender is. */
static bool names_a_descriptor(const char *path)
{
	return !strcmp(path, "/dev/stdout") || !strcmp(path, "/dev/stderr") ||
	       !strncmp(path, "/dev/fd/", strlen("/dev/fd/"));
}

/* Applies the rules of `cp -r`, and leaves the copy's own path in receiver->top. */
static int choose_top(struct receiver *receiver, bool is_directory)
{
	const struct tree_destination *destination = receiver->destination;
	const char *path = destination->path;
	char resolved[PATH_MAX];
	struct stat found;
	int rc = stat(path, &found) ? -errno : 0;

	if (!rc && S_ISDIR(found.st_mode))
		rc = agent_path_join(receiver->top, path,
				     destination->name ? destination->name : ".");
	else if (!is_directory && path[0] && path[strlen(path) - 1] == '/')
		return rc;
	else
		rc = 0;
	if (!rc && destination->trusted_sender && realpath(receiver->top, resolved))
		text_copy(receiver->top, sizeof(receiver->top), resolved);
	return rc;
}

/* The sender's name for the top is ignored, and the top is never a link. */
static int make_top(struct receiver *receiver, const struct agent_entry *entry)
{
	bool is_directory = entry->type == FILE_DIRECTORY;
	struct agent_path_parts parts;

	if (receiver->parent >= 0 || entry->link || (!is_directory && entry->type != FILE_REGULAR))
		return -EPROTO;

	int rc = choose_top(receiver, is_directory);

	if (!rc)
		rc = agent_path_split(receiver->top, &parts);
	if (rc)
		return rc;
	receiver->parent = open(parts.dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (receiver->parent < 0)
		return -errno;
	if (is_directory)
		return make_directory(receiver, receiver->parent, parts.name, entry);
	if (names_a_descriptor(receiver->destination->path))
		return agent_draft_begin_in_place(&receiver->draft, receiver->parent, parts.name,
						  O_APPEND);
	return make_file(receiver, receiver->parent, parts.name, entry);
}

static int take_entry(struct receiver *receiver, struct slice payload)
{
	struct agent_entry entry;

	if (!agent_entry_get(payload, &entry) || entry.depth > receiver->open_count ||
	    entry.depth > AGENT_TREE_MAX_DEPTH)
		return -EPROTO;

	int rc = finish_file(receiver);

	if (!rc)
		rc = finish_directories(receiver, entry.depth);
	if (rc)
		return rc;
	tree_progress_add(receiver->progress, 1, 0);
	return entry.depth ? make_below_top(receiver, &entry) : make_top(receiver, &entry);
}

static int take_end(struct receiver *receiver, struct slice payload)
{
	struct fields in = fields_of(payload);

	receiver->progress->skipped = get_u64_or(&in, TAG_SKIPPED, 0);
	if (in.bad || receiver->parent < 0)
		return -EPROTO;

	int rc = finish_file(receiver);

	return rc ? rc : finish_directories(receiver, 0);
}

static int take_data(struct receiver *receiver, struct slice data)
{
	if (receiver->draft.fd < 0 || !data.len)
		return -EPROTO;
	tree_progress_add(receiver->progress, 0, data.len);
	return tree_write_content(receiver->stream, receiver->draft.fd, data);
}

static int take_frames(struct receiver *receiver, uint16_t end, struct err *err)
{
	for (;;) {
		struct frame frame;
		int rc = agent_stream_next(receiver->stream, &frame, err);

		if (rc)
			return rc;
		if (frame.type == AGENT_DATA)
			rc = take_data(receiver, frame.payload);
		else if (frame.type == AGENT_ENTRY)
			rc = take_entry(receiver, frame.payload);
		else
			rc = frame.type == end ? take_end(receiver, frame.payload) : -EPROTO;
		if (rc)
			return rc == -EPROTO ? agent_stream_garbled(err) : fail(receiver, rc, err);
		if (frame.type == end)
			return 0;
	}
}

int tree_receive(struct agent_stream *stream, const struct tree_destination *destination,
		 uint16_t end, struct tree_progress *progress, struct err *err)
{
	struct receiver receiver = {
		.stream = stream,
		.destination = destination,
		.progress = progress,
		.parent = -1,
		.draft = AGENT_NO_DRAFT,
	};

	if (destination->name && !agent_name_is_plain(destination->name))
		return err_set(err, EINVAL, "'%s' is not a file name", destination->name);
	if (agent_path_join(receiver.top, "", destination->path))
		return err_sys(err, ENAMETOOLONG, "cannot write %.300s", destination->path);

	int rc = take_frames(&receiver, end, err);

	agent_draft_abandon(&receiver.draft);
	finish_directories(&receiver, 0);
	fd_close(&receiver.parent);
	buf_free(&receiver.link_paths);
	buf_free(&receiver.link_offsets);
	return rc;
}
