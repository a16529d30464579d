/* A file request that is being served, and the steps that several kinds share. */
#pragma once

#include "guest/defaults.h"
#include "guest/details.h"
#include "guest/tree.h"

struct job {
	const struct agent_defaults *defaults;
	struct agent_stream *stream;
	struct fields request;
	const char *path, *new_path;
	char from_home[2][PATH_MAX]; /* room for those two */
	bool has_details;
	struct agent_names names;
	struct agent_owner owner; /* for what a privileged request makes */
	uint64_t max_depth;       /* of a listing */
	dev_t device;             /* that a scan stays on, or 0 */
	struct tree_progress progress;
};

/* Does nothing without TAG_PARENTS. */
MUST_CHECK int job_make_parents(struct job *job, const char *path, struct err *err);
/* NULL without TAG_DETAILS. */
const struct agent_names *job_names(struct job *job);

MUST_CHECK int job_put_entry(struct job *job, const struct tree_place *place, const char *name);
/* `file` is its status, or NULL to look that up with `flags`. */
MUST_CHECK int job_describe(struct job *job, const char *path, const struct stat *file, int flags,
			    struct err *err);
MUST_CHECK int job_describe_if_asked(struct job *job, const char *path, const struct stat *file,
				     struct err *err);

MUST_CHECK int job_write(struct job *job, struct err *err);
