#include "guest/changes.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/details.h"
#include "guest/draft.h"
#include "guest/path.h"
#include "vmm/base/fd.h"

#define EVERY_CHANGE                                                                               \
	(IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_ONLYDIR | IN_EXCL_UNLINK)
#define TOP_GONE (IN_DELETE_SELF | IN_MOVE_SELF)

struct folder {
	int descriptor;
	char *path;
};

struct watch {
	struct agent_stream *stream;
	const struct agent_names *names;
	const char *top;
	bool recursive;
	bool announces; /* what a walk finds is new */
	int inotify;
	uint32_t draft_cookie; /* of the rename that ends a write of the agent's own */
	struct buf folders;    /* by descriptor, which the kernel gives out in rising order */
};

static size_t count_folders(const struct watch *watch)
{
	return watch->folders.len / sizeof(struct folder);
}

static int compare_descriptors(const void *key, const void *folder)
{
	return *(const int *)key - ((const struct folder *)folder)->descriptor;
}

static struct folder *find_folder(const struct watch *watch, int descriptor)
{
	return watch->folders.len ? bsearch(&descriptor, watch->folders.data, count_folders(watch),
					    sizeof(struct folder), compare_descriptors)
				  : NULL;
}

static void forget_tree(struct watch *watch, const char *path)
{
	struct folder *all = (struct folder *)watch->folders.data;
	size_t len = strlen(path), kept = 0;

	for (size_t i = 0; i < count_folders(watch); i++) {
		if (path == watch->top ||
		    (!strncmp(all[i].path, path, len) && strchr("/", all[i].path[len]))) {
			inotify_rm_watch(watch->inotify, all[i].descriptor);
			free(all[i].path);
		} else {
			all[kept++] = all[i];
		}
	}
	watch->folders.len = kept * sizeof(*all);
}

static void forget_folder(struct watch *watch, struct folder *folder)
{
	free(folder->path);
	watch->folders.len -= sizeof(*folder);
	memmove(folder, folder + 1,
		(size_t)(watch->folders.data + watch->folders.len - (uint8_t *)folder));
}

static int report(struct watch *watch, enum agent_change change, const char *path, struct err *err)
{
	struct tree_place place = {.dir = AT_FDCWD, .name = path, .path = path};
	const char *below = path + strlen(watch->top), *slash = strrchr(path, '/');
	struct buf *out = &watch->stream->out;
	size_t begun = frame_begin(out, AGENT_CHANGE);

	below += *below == '/';
	put_u64(out, TAG_CHANGE, change);
	put_str(out, TAG_CHANGED, *below ? below : ".");
	/* One that cannot be described has gone again. */
	if (watch->names && change != CHANGE_REMOVE && change != CHANGE_RENAME &&
	    !lstat(path, &place.file))
		ignore_failure(
			agent_place_put(out, &place, slash ? slash + 1 : path, watch->names));
	frame_end(out, begun);
	return agent_stream_pace(watch->stream, err);
}

/* TREE_DESCEND, or 0 for a directory that has gone or is closed to the user. */
static int add_folder(struct watch *watch, const char *path, struct err *err)
{
	bool is_top = path == watch->top;
	int descriptor = inotify_add_watch(watch->inotify, path,
					   EVERY_CHANGE | (is_top ? TOP_GONE : IN_DONT_FOLLOW));

	if (descriptor < 0 && errno == ENOSPC)
		return err_set(err, ENOSPC,
			       "cannot watch so many directories (watch fewer, or raise "
			       "fs.inotify.max_user_watches in the sandbox)");
	if (descriptor < 0 && !is_top && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
		return 0;
	if (descriptor < 0)
		return err_sys(err, errno, "cannot watch %s", path);

	/* One that is known has moved, and we have yet to hear of it. */
	struct folder *known = find_folder(watch, descriptor);
	struct folder *folder = known ?: (void *)buf_reserve(&watch->folders, sizeof(*folder));
	char *copy = folder ? strdup(path) : NULL;

	if (!copy)
		return err_sys(err, ENOMEM, "cannot watch %s", path);
	if (known)
		free(known->path);
	else
		watch->folders.len += sizeof(*folder);
	*folder = (struct folder){descriptor, copy};
	return TREE_DESCEND;
}

static int add_place(void *context, const struct tree_place *place, struct err *err)
{
	struct watch *watch = context;
	int rc = watch->announces && !agent_draft_is_named(place->name)
			 ? report(watch, CHANGE_CREATE, place->path, err)
			 : 0;

	return rc || !S_ISDIR(place->file.st_mode) ? rc : add_folder(watch, place->path, err);
}

/* A directory is watched before it is read, so that nothing made in it meanwhile is missed. */
static int add_tree(struct watch *watch, const char *path, bool announces, struct err *err)
{
	struct tree_visitor visitor = {.visit = add_place, .context = watch};
	int rc = add_folder(watch, path, err);

	if (rc != TREE_DESCEND || !watch->recursive)
		return rc < 0 ? rc : 0;

	SCOPED_FD dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	watch->announces = announces;
	return dir < 0 ? 0 : tree_walk(dir, path, &visitor, err);
}

static enum agent_change change_of(const struct watch *watch, const struct inotify_event *event)
{
	if (event->mask & IN_MODIFY || (event->cookie && event->cookie == watch->draft_cookie))
		return CHANGE_WRITE;
	if (event->mask & (IN_CREATE | IN_MOVED_TO))
		return CHANGE_CREATE;
	if (event->mask & (IN_DELETE | IN_DELETE_SELF))
		return CHANGE_REMOVE;
	return event->mask & (IN_MOVED_FROM | IN_MOVE_SELF) ? CHANGE_RENAME : CHANGE_ATTRIBUTES;
}

/* The kernel calls a file that has no name yet "#INODE". */
static bool is_unnamed(const struct inotify_event *event, const char *path)
{
	const char *name = event->name;

	return event->mask & (IN_MODIFY | IN_ATTRIB) && name[0] == '#' &&
	       !name[1 + strspn(name + 1, "0123456789")] && access(path, F_OK);
}

static int take_named_event(struct watch *watch, const struct inotify_event *event,
			    const char *folder, struct err *err)
{
	char path[PATH_MAX];
	int rc = agent_path_join(path, folder, event->name);

	if (rc)
		return err_sys(err, rc, "cannot watch %s", folder);
	if (agent_draft_is_named(event->name)) {
		if (event->mask & IN_MOVED_FROM)
			watch->draft_cookie = event->cookie;
		return 0;
	}
	if (is_unnamed(event, path))
		return 0;
	rc = report(watch, change_of(watch, event), path, err);
	if (rc || !watch->recursive || !(event->mask & IN_ISDIR))
		return rc;
	if (event->mask & IN_MOVED_FROM)
		forget_tree(watch, path);
	return event->mask & (IN_CREATE | IN_MOVED_TO)
		       ? add_tree(watch, path, event->mask & IN_CREATE, err)
		       : 0;
}

static int take_event(struct watch *watch, const struct inotify_event *event, struct err *err)
{
	struct folder *folder = find_folder(watch, event->wd);

	if (event->mask & IN_Q_OVERFLOW)
		return err_set(err, EOVERFLOW,
			       "changes in %s came faster than they were read, and some were lost "
			       "(start another watch)",
			       watch->top);
	if (!folder)
		return 0;
	if (event->len)
		return take_named_event(watch, event, folder->path, err);
	if (event->mask & IN_IGNORED)
		forget_folder(watch, folder);
	if (!(event->mask & TOP_GONE))
		return 0;
	forget_tree(watch, watch->top);
	return report(watch, change_of(watch, event), watch->top, err);
}

/* Only those that are there already, so that a busy directory cannot keep us from the client. */
static int take_events(struct watch *watch, struct err *err)
{
	_Alignas(struct inotify_event) char batch[16 * KIB];
	int queued = 0, rc = 0;

	ioctl(watch->inotify, FIONREAD, &queued);
	while (!rc && queued > 0) {
		ssize_t len = read(watch->inotify, batch, sizeof(batch));

		if (len < 0)
			return err_sys(err, errno, "cannot watch %s", watch->top);
		queued -= (int)len;
		for (ssize_t at = 0; !rc && at < len;) {
			const struct inotify_event *event = (struct inotify_event *)(batch + at);

			at += (ssize_t)(sizeof(*event) + event->len);
			rc = take_event(watch, event, err);
		}
	}
	return rc;
}

/* Waits for either side, and then sends what has happened. -EPIPE once the client has gone. */
static int take_turn(struct watch *watch, struct err *err)
{
	struct agent_stream *stream = watch->stream;
	struct pollfd watched[] = {{stream->fd, POLLIN, 0}, {watch->inotify, POLLIN, 0}};
	struct frame frame;
	int rc = agent_stream_take(stream, &frame, err);

	if (rc > 0) {
		rc = frame.type == AGENT_END ? take_events(watch, err) : agent_stream_garbled(err);
		if (!rc)
			frame_put(&stream->out, AGENT_END, (struct slice){0});
		return rc;
	}
	if (rc || (rc = agent_stream_flush(stream, err)))
		return rc;
	if (poll(watched, ARRAY_LEN(watched), -1) < 0 && errno != EINTR)
		return err_sys(err, errno, "cannot watch %s", watch->top);
	return watched[0].revents ? agent_stream_fill(stream, err) : take_events(watch, err);
}

int agent_changes_send(struct agent_stream *stream, const char *path, bool recursive,
		       const struct agent_names *names, struct err *err)
{
	SCOPED_FD inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	struct watch watch = {stream, names, path, recursive, .inotify = inotify};
	int rc = inotify < 0 ? err_sys(err, errno, "cannot watch %s", path)
			     : add_tree(&watch, path, false, err);

	if (!rc)
		frame_put(&stream->out, AGENT_STARTED, (struct slice){0});
	while (!rc)
		rc = take_turn(&watch, err);
	forget_tree(&watch, path);
	buf_free(&watch.folders);
	return rc == -EPIPE ? 0 : rc;
}
