#include "guest/job.h"

#include <fcntl.h>

#include "guest/request.h"

int job_make_parents(struct job *job, const char *path, struct err *err)
{
	int rc = agent_flag(&job->request, TAG_PARENTS) ? agent_make_parents(path, job->owner) : 0;

	return rc ? err_sys(err, rc, "cannot make the directories above %s", path) : 0;
}

const struct agent_names *job_names(struct job *job)
{
	return job->has_details ? &job->names : NULL;
}

int job_put_entry(struct job *job, const struct tree_place *place, const char *name)
{
	struct buf *out = &job->stream->out;
	size_t before = out->len, begun = frame_begin(out, AGENT_ENTRY);
	int rc = agent_place_put(out, place, name, job_names(job));

	frame_end(out, begun);
	if (rc)
		out->len = before;
	return rc;
}

int job_describe(struct job *job, const char *path, const struct stat *file, int flags,
		 struct err *err)
{
	struct tree_place place = {.dir = AT_FDCWD, .name = path, .path = path};
	struct agent_path_parts parts;
	int rc = agent_path_split(path, &parts);

	if (file)
		place.file = *file;
	else if (!rc && fstatat(AT_FDCWD, path, &place.file, flags))
		rc = -errno;
	if (!rc)
		rc = job_put_entry(job, &place, parts.name);
	return rc ? err_sys(err, rc, "cannot look at %s", path) : 0;
}

int job_describe_if_asked(struct job *job, const char *path, const struct stat *file,
			  struct err *err)
{
	return job->has_details ? job_describe(job, path, file, AT_SYMLINK_NOFOLLOW, err) : 0;
}
