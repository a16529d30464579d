/* AGENT_WRITE. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/draft.h"
#include "guest/job.h"
#include "vmm/base/fd.h"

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
	if (!rc && (has_field(&job->request, TAG_ATTRIBUTE) ||
		    (draft->in_place && !has_field(&job->request, TAG_OFFSET))))
		rc = agent_attributes_replace(draft->fd, job->request.all);
	if (!rc && has_field(&job->request, TAG_MODE) &&
	    fchmod(draft->fd, (mode_t)get_u64(&job->request, TAG_MODE)))
		rc = -errno;
	if (!rc)
		rc = agent_draft_commit(draft);
	return rc ? err_sys(err, rc, "cannot write %s", job->path) : 0;
}

int job_write(struct job *job, struct err *err)
{
	struct agent_draft draft = AGENT_NO_DRAFT;
	struct agent_path_parts parts;
	char resolved[PATH_MAX];
	SCOPED_FD dir = -1;
	int rc = job_make_parents(job, job->path, err);

	if (rc)
		return rc;

	bool exists = realpath(job->path, resolved);

	rc = agent_path_split(exists ? resolved : job->path, &parts);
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
	/* It was filled while it had no name, so a watcher has yet to hear of a write. */
	if (!rc && !exists)
		utimensat(dir, parts.name,
			  (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_NOW}},
			  AT_SYMLINK_NOFOLLOW);
	return rc ? rc : job_describe_if_asked(job, job->path, NULL, err);
}
