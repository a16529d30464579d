/* What a build has printed. It is kept in memory, for a key's latest builds only. */
#pragma once

#include "tools/serve/program.h"
#include "tools/serve/shelf.h"

struct build_log {
	struct version *version;
	uint64_t deadline;
	size_t bytes;
	bool is_cut;
};

/* These take the shelf's lock. */
void build_log_open(struct build_log *log);
void build_log_add(struct build_log *log, const char *level, struct slice text);

/*
 * Runs vmm, and logs its stderr. That is killed at the deadline, once the version is removed, and
 * if the server dies. A failure's message has no path of the store.
 */
MUST_CHECK int build_log_run(struct build_log *log, const struct word_list *arguments,
			     const struct word_list *env, struct err *err);
