#include "guest/files.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/changes.h"
#include "guest/job.h"
#include "guest/request.h"
#include "guest/sudo.h"
#include "vmm/base/fd.h"

#define LINGER_MS 10000

static int stat_file(struct job *job, struct err *err)
{
	return job_describe(job, job->path, NULL,
			    agent_flag(&job->request, TAG_FOLLOW) ? 0 : AT_SYMLINK_NOFOLLOW, err);
}

static int read_file(struct job *job, struct err *err)
{
	off_t offset = (off_t)get_u64_or(&job->request, TAG_OFFSET, 0);
	SCOPED_FD fd = open(job->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat file;

	if (fd < 0 || fstat(fd, &file) || (offset && lseek(fd, offset, SEEK_SET) < 0))
		return err_sys(err, errno, "cannot read %s", job->path);

	int rc = job_describe_if_asked(job, job->path, &file, err);

	if (!rc && S_ISFIFO(file.st_mode))
		rc = tree_await_writer(job->stream, fd, err);
	return rc ? rc
		  : tree_send_content(job->stream, fd,
				      get_u64_or(&job->request, TAG_LENGTH, UINT64_MAX), job->path,
				      &job->progress, err);
}

static int list_place(void *context, const struct tree_place *place, struct err *err)
{
	struct job *job = context;

	if (job->device && place->file.st_dev != job->device)
		return 0;

	int rc = job_put_entry(job, place, place->name);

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
	if (dir < 0 || fstat(dir, &top.file) || job_put_entry(job, &top, ""))
		return err_sys(err, errno, "cannot scan the root file system");
	job->max_depth = UINT64_MAX;
	job->device = top.file.st_dev;
	return tree_walk(dir, "/", &visitor, err);
}

static int make_directory(struct job *job, struct err *err)
{
	mode_t mode = (mode_t)get_u64_or(&job->request, TAG_MODE, 0755);
	int rc = job_make_parents(job, job->path, err);
	struct stat found;

	if (rc)
		return rc;
	rc = agent_make_directory(job->path, mode, job->owner);
	if (rc == -EEXIST && agent_flag(&job->request, TAG_PARENTS) && !stat(job->path, &found) &&
	    S_ISDIR(found.st_mode))
		rc = 0;
	return rc ? err_sys(err, rc, "cannot make the directory %s", job->path)
		  : job_describe_if_asked(job, job->path, NULL, err);
}

static int move_file(struct job *job, struct err *err)
{
	struct stat source;
	/* A move of nothing makes no directories. */
	int rc = lstat(job->path, &source) ? 0 : job_make_parents(job, job->new_path, err);

	if (!rc && rename(job->path, job->new_path))
		rc = err_sys(err, errno, "cannot move %s to %s", job->path, job->new_path);
	return rc ? rc : job_describe_if_asked(job, job->new_path, NULL, err);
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
	int rc = job_make_parents(job, job->path, err);

	return rc ? rc : tree_receive(job->stream, &destination, AGENT_END, &job->progress, err);
}

static int watch_directory(struct job *job, struct err *err)
{
	return agent_changes_send(job->stream, job->path, agent_flag(&job->request, TAG_RECURSIVE),
				  job_names(job), err);
}

static int start_at_home(struct job *job, const struct agent_account *account, struct err *err)
{
	const char **paths[] = {&job->path, &job->new_path};

	for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
		if (**paths[i] == '/')
			continue;
		if (agent_path_join(job->from_home[i], (const char *)account->home.data, *paths[i]))
			return err_sys(err, ENAMETOOLONG, "cannot use the path");
		*paths[i] = job->from_home[i];
	}
	return 0;
}

static int act_for_user(struct job *job, const char *etc, struct err *err)
{
	struct agent_account account;
	const char *user = get_str_or(&job->request, TAG_USER, job->defaults->user);
	int rc = agent_account_find(etc, user, &account, err);

	if (!rc && job->has_details)
		rc = agent_names_read(etc, &job->names, err);
	if (!rc && agent_flag(&job->request, TAG_FROM_HOME))
		rc = start_at_home(job, &account, err);
	if (!rc && (agent_flag(&job->request, TAG_PRIVILEGED) ||
		    (agent_flag(&job->request, TAG_SUDO) && agent_sudo_is_granted())))
		job->owner = (struct agent_owner){account.uid, account.gid};
	else if (!rc)
		rc = agent_account_assume(&account, err);
	if (!rc && (*job->path != '/' || *job->new_path != '/'))
		rc = agent_defaults_enter(job->defaults, &account, err);
	agent_account_free(&account);
	return rc;
}

static int run(struct job *job, const struct agent_config *config, uint16_t type, struct err *err)
{
	static int (*const handlers[])(struct job *, struct err *) = {
		[AGENT_READ] = read_file,       [AGENT_WRITE] = job_write,
		[AGENT_STAT] = stat_file,       [AGENT_LIST] = list_directory,
		[AGENT_MKDIR] = make_directory, [AGENT_MOVE] = move_file,
		[AGENT_REMOVE] = remove_file,   [AGENT_GET_TREE] = get_tree,
		[AGENT_PUT_TREE] = put_tree,    [AGENT_WATCH] = watch_directory,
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
	job.new_path = get_str_or(&job.request, TAG_NEW_PATH, "/");
	job.has_details = agent_flag(&job.request, TAG_DETAILS);

	int rc = run(&job, config, request->type, &err);

	agent_names_free(&job.names);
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
