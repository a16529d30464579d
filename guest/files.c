#include "guest/files.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/account.h"
#include "guest/draft.h"
#include "guest/entry.h"
#include "guest/request.h"
#include "guest/tree.h"
#include "guest/walk.h"
#include "vmm/base/fd.h"

#define LINGER_MS 10000

struct job {
	const struct agent_defaults *defaults;
	struct agent_stream *stream;
	struct fields request;
	const char *path;
	struct agent_owner owner; /* for what a privileged request makes */
	uint64_t max_depth;       /* of a listing */
	dev_t device;             /* that a scan stays on, or 0 */
	struct tree_progress progress;
};

static int make_parents_if_asked(struct job *job, const char *path, struct err *err)
{
	int rc = agent_flag(&job->request, TAG_PARENTS) ? agent_make_parents(path, job->owner) : 0;

	return rc ? err_sys(err, rc, "cannot make the directories above %s", path) : 0;
}

static int put_entry(struct job *job, const struct tree_place *place, const char *name)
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
	agent_entry_put(&job->stream->out, &entry);
	return 0;
}

static int stat_file(struct job *job, struct err *err)
{
	struct tree_place place = {.dir = AT_FDCWD, .name = job->path};
	int flags = agent_flag(&job->request, TAG_FOLLOW) ? 0 : AT_SYMLINK_NOFOLLOW;
	struct agent_path_parts parts;
	int rc = agent_path_split(job->path, &parts);

	if (!rc)
		rc = fstatat(AT_FDCWD, job->path, &place.file, flags)
			     ? -errno
			     : put_entry(job, &place, parts.name);
	return rc ? err_sys(err, rc, "cannot look at %s", job->path) : 0;
}

static int read_file(struct job *job, struct err *err)
{
	off_t offset = (off_t)get_u64_or(&job->request, TAG_OFFSET, 0);
	SCOPED_FD fd = open(job->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat file;

	if (fd < 0 || fstat(fd, &file) || (offset && lseek(fd, offset, SEEK_SET) < 0))
		return err_sys(err, errno, "cannot read %s", job->path);

	int rc = S_ISFIFO(file.st_mode) ? tree_await_writer(job->stream, fd, err) : 0;

	return rc ? rc
		  : tree_send_content(job->stream, fd,
				      get_u64_or(&job->request, TAG_LENGTH, UINT64_MAX), job->path,
				      &job->progress, err);
}

/* Starts a file that will differ from `old`, which may be NULL, only in its content. */
static int begin_replacement(struct job *job, struct agent_draft *draft, int dir, const char *name,
			     const struct stat *old)
{
	struct agent_owner owner =
		old ? (struct agent_owner){old->st_uid, old->st_gid} : job->owner;
	int rc = agent_draft_begin(draft, dir, name);

	if (!rc && (fchown(draft->fd, owner.uid, owner.gid) ||
		    fchmod(draft->fd, old ? old->st_mode & 0777 : 0644))) {
		rc = -errno;
		agent_draft_abandon(draft);
	}
	return rc;
}

static int begin_write(struct job *job, struct agent_draft *draft, int dir, const char *name)
{
	bool patching = has_field(&job->request, TAG_OFFSET);
	struct stat old;

	if (fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW))
		return errno == ENOENT ? begin_replacement(job, draft, dir, name, NULL) : -errno;
	/* A replacement would get past the file's own permissions, or part it from its other names.
	 */
	if (!patching && S_ISREG(old.st_mode) && old.st_nlink == 1 &&
	    !agent_draft_cannot_replace(dir, name) && !faccessat(dir, name, W_OK, 0)) {
		int rc = begin_replacement(job, draft, dir, name, &old);

		if (rc != -EACCES && rc != -EPERM)
			return rc;
	}
	return agent_draft_begin_in_place(draft, dir, name, O_CREAT | (patching ? 0 : O_TRUNC));
}

static int receive_content(struct job *job, struct agent_draft *draft, struct err *err)
{
	off_t offset = (off_t)get_u64_or(&job->request, TAG_OFFSET, 0);
	int rc = offset && lseek(draft->fd, offset, SEEK_SET) < 0 ? -errno : 0;
	struct frame frame;

	while (!rc) {
		rc = agent_stream_next(job->stream, &frame, err);
		if (rc)
			return rc;
		if (frame.type == AGENT_END)
			break;
		if (frame.type != AGENT_DATA)
			return agent_stream_garbled(err);
		rc = tree_write_content(job->stream, draft->fd, frame.payload);
	}
	if (!rc && has_field(&job->request, TAG_MODE) &&
	    fchmod(draft->fd, (mode_t)get_u64(&job->request, TAG_MODE)))
		rc = -errno;
	if (!rc)
		rc = agent_draft_commit(draft);
	return rc ? err_sys(err, rc, "cannot write %s", job->path) : 0;
}

static int write_file(struct job *job, struct err *err)
{
	struct agent_draft draft = AGENT_NO_DRAFT;
	struct agent_path_parts parts;
	char resolved[PATH_MAX];
	SCOPED_FD dir = -1;
	int rc = make_parents_if_asked(job, job->path, err);

	if (rc)
		return rc;
	rc = agent_path_split(realpath(job->path, resolved) ? resolved : job->path, &parts);
	if (!rc && parts.trailing_slash)
		rc = -EISDIR;
	if (!rc) {
		dir = open(parts.dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
		rc = dir < 0 ? -errno : begin_write(job, &draft, dir, parts.name);
	}
	if (rc)
		return err_sys(err, rc, "cannot write %s", job->path);
	rc = receive_content(job, &draft, err);
	agent_draft_abandon(&draft);
	return rc;
}

static int list_place(void *context, const struct tree_place *place, struct err *err)
{
	struct job *job = context;

	if (job->device && place->file.st_dev != job->device)
		return 0;

	int rc = put_entry(job, place, place->name);

	if (rc)
		return err_sys(err, rc, "cannot look at %s", place->path);
	rc = agent_stream_pace(job->stream, err);
	return !rc && S_ISDIR(place->file.st_mode) && place->depth < job->max_depth ? TREE_DESCEND
										    : rc;
}

static int list_directory(struct job *job, struct err *err)
{
	struct tree_visitor visitor = {.visit = list_place, .context = job};
	SCOPED_FD dir = open(job->path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	job->max_depth = get_u64_or(&job->request, TAG_DEPTH, 1);
	if (dir < 0)
		return err_sys(err, errno, "cannot list %s", job->path);
	return tree_walk(dir, job->path, &visitor, err);
}

static int scan(struct job *job, const char *root, struct err *err)
{
	struct tree_visitor visitor = {.visit = list_place, .context = job};
	struct tree_place top = {.name = ""};
	/* A private copy of this one mount, in which nothing is hidden under another. */
	SCOPED_FD dir = open_tree(AT_FDCWD, root, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (dir < 0 && (errno == EPERM || errno == ENOSYS))
		dir = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0 || fstat(dir, &top.file) || put_entry(job, &top, ""))
		return err_sys(err, errno, "cannot scan the root file system");
	job->max_depth = UINT64_MAX;
	job->device = top.file.st_dev;
	return tree_walk(dir, "/", &visitor, err);
}

static int make_directory(struct job *job, struct err *err)
{
	mode_t mode = (mode_t)get_u64_or(&job->request, TAG_MODE, 0755);
	int rc = make_parents_if_asked(job, job->path, err);
	struct stat found;

	if (rc)
		return rc;
	rc = agent_make_directory(job->path, mode, job->owner);
	if (rc == -EEXIST && agent_flag(&job->request, TAG_PARENTS) && !stat(job->path, &found) &&
	    S_ISDIR(found.st_mode))
		return 0;
	return rc ? err_sys(err, rc, "cannot make the directory %s", job->path) : 0;
}

static int move_file(struct job *job, struct err *err)
{
	const char *new_path = get_str(&job->request, TAG_NEW_PATH);
	int rc = make_parents_if_asked(job, new_path, err);

	if (!rc && rename(job->path, new_path))
		rc = err_sys(err, errno, "cannot move %s to %s", job->path, new_path);
	return rc;
}

static int remove_place(void *context, const struct tree_place *place, struct err *err)
{
	(void)context;
	if (!unlinkat(place->dir, place->name, S_ISDIR(place->file.st_mode) ? AT_REMOVEDIR : 0) ||
	    errno == ENOENT)
		return 0;
	return err_sys(err, errno, "cannot remove %s", place->path);
}

static int remove_or_descend(void *context, const struct tree_place *place, struct err *err)
{
	return S_ISDIR(place->file.st_mode) ? TREE_DESCEND : remove_place(context, place, err);
}

static int remove_file(struct job *job, struct err *err)
{
	struct tree_visitor visitor = {.visit = remove_or_descend, .leave = remove_place};

	/* rmdir refuses "/", "." and a mount for other reasons, so those are never emptied. */
	if (!remove(job->path))
		return 0;

	struct agent_path_parts parts;
	int rc = -errno;

	if (rc != -ENOTEMPTY || !agent_flag(&job->request, TAG_RECURSIVE) ||
	    agent_path_split(job->path, &parts) || !agent_name_is_plain(parts.name))
		return err_sys(err, rc, "cannot remove %s", job->path);

	SCOPED_FD dir = open(job->path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	rc = dir < 0 ? 0 : tree_walk(dir, job->path, &visitor, err);
	return !rc && rmdir(job->path) ? err_sys(err, errno, "cannot remove %s", job->path) : rc;
}

static int get_tree(struct job *job, struct err *err)
{
	SCOPED_FD source = tree_open_source(job->path, err);

	return source < 0
		       ? source
		       : tree_send(job->stream, source, job->path, FRAME_OK, &job->progress, err);
}

static int put_tree(struct job *job, struct err *err)
{
	struct tree_destination destination = {
		.path = job->path,
		.name = get_str_or(&job->request, TAG_NAME, NULL),
		.owner = job->owner,
		.trusted_sender = true,
	};
	int rc = make_parents_if_asked(job, job->path, err);

	return rc ? rc : tree_receive(job->stream, &destination, AGENT_END, &job->progress, err);
}

static int act_for_user(struct job *job, const char *etc, struct err *err)
{
	struct agent_account account;
	const char *user = get_str_or(&job->request, TAG_USER, job->defaults->user);
	int rc = agent_account_find(etc, user, &account, err);

	if (!rc && agent_flag(&job->request, TAG_PRIVILEGED))
		job->owner = (struct agent_owner){account.uid, account.gid};
	else if (!rc)
		rc = agent_account_assume(&account, err);
	if (!rc && (*job->path != '/' || *get_str_or(&job->request, TAG_NEW_PATH, "/") != '/'))
		rc = agent_defaults_enter(job->defaults, &account, err);
	agent_account_free(&account);
	return rc;
}

static int run(struct job *job, const struct agent_config *config, uint16_t type, struct err *err)
{
	static int (*const handlers[])(struct job *, struct err *) = {
		[AGENT_READ] = read_file,       [AGENT_WRITE] = write_file,
		[AGENT_STAT] = stat_file,       [AGENT_LIST] = list_directory,
		[AGENT_MKDIR] = make_directory, [AGENT_MOVE] = move_file,
		[AGENT_REMOVE] = remove_file,   [AGENT_GET_TREE] = get_tree,
		[AGENT_PUT_TREE] = put_tree,
	};
	/* The reply to a wake-up may still be waiting, and the client for it. */
	int rc = agent_stream_flush(job->stream, err);

	if (rc || type == AGENT_SCAN)
		return rc ? rc : scan(job, config->scan_root, err);
	rc = act_for_user(job, config->etc, err);
	return rc ? rc : handlers[type](job, err);
}

/* Closing on a client that is still sending could make a relay drop our reason. */
static void linger(struct agent_stream *stream)
{
	uint64_t deadline = monotonic_ns() + LINGER_MS * NS_PER_MS;
	struct err ignored;

	shutdown(stream->fd, SHUT_WR);
	do
		stream->taken = stream->in.len;
	while (!fd_wait(stream->fd, POLLIN, deadline) && !agent_stream_fill(stream, &ignored));
}

void agent_files_serve(const struct agent_config *config, const struct agent_defaults *defaults,
		       struct agent_stream *stream, const struct frame *request)
{
	struct job job = {
		.defaults = defaults,
		.stream = stream,
		.request = fields_of(request->payload),
		.owner = AGENT_OWNER_UNCHANGED,
	};
	struct err err;

	job.path = get_str_or(&job.request, TAG_PATH, "");

	int rc = run(&job, config, request->type, &err);

	if (rc == -EPIPE && agent_peer_gone(stream->fd))
		return;
	if (rc)
		frame_put_error(&stream->out, rc, err.text);
	else if (request->type != AGENT_GET_TREE) /* a tree brings its own end */
		frame_put(&stream->out, FRAME_OK, (struct slice){0});
	if (!agent_stream_flush(stream, &err) && rc &&
	    (request->type == AGENT_WRITE || request->type == AGENT_PUT_TREE))
		linger(stream);
}
