/* One build of a template, from its start to its end, on a thread of its own. */
#pragma once

#include "tools/serve/build_log.h"
#include "tools/serve/capacity.h"
#include "tools/serve/source.h"

struct build_job {
	struct build_log log; /* and a reference to the version */
	json_t *request;
	struct source base;         /* unless it is pulled */
	char reference[NAME_BYTES]; /* HOST/PATH to pull, or "" */
	char registry[NAME_BYTES];  /* that HOST */
	struct reservation room;
	struct store_path folder; /* for its uploads and credentials, or "" */
};

/* Before the first request. It removes the folders of an earlier server's builds. */
MUST_CHECK int build_jobs_load(struct server *server, struct err *err);

/* Reads fromImage, fromTemplate and fromImageRegistry. It dials nothing. */
MUST_CHECK int build_base_choose(struct exchange *exchange, struct build_job *job);
/* The name in the store for `reference`, which is the key's alone. */
void build_base_name(const struct build_job *job, char name[NAME_BYTES]);
/* Pulls with the request's credentials, and never the operator's. */
MUST_CHECK int build_base_pull(struct build_job *job, struct err *err);

/* Makes its folder, with its uploads. Hold the shelf's lock for this one only. */
MUST_CHECK int build_job_gather(struct build_job *job, struct err *err);
/* Once it is VERSION_BUILDING. Takes `job`, which came from calloc, unless it fails. */
MUST_CHECK int build_job_start(struct build_job *job, struct err *err);
void build_job_free(struct build_job *job);
