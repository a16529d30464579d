/* The agent proper: accepts connections and serves requests. It changes nothing machine-wide. */
#pragma once

#include "guest/defaults.h"

struct agent_config {
	int listener;            /* non-blocking; on vsock, only the host is let in */
	const char *etc;         /* holds passwd and group */
	const char *hooks;       /* the folder of wake-up hooks */
	const char *scan_root;   /* what AGENT_SCAN lists */
	const char *cgroup_root; /* NULL: process groups stand in for cgroups */
	uint64_t memory_ceiling; /* for all commands together */
	uint64_t hooks_deadline_ms;

	/* Applies a checked AGENT_WAKE to the machine. */
	int (*wake)(void *context, struct fields *request, const struct agent_defaults *defaults,
		    struct err *err);
	/* Serves a checked AGENT_QUIESCE. NULL refuses it. */
	int (*quiesce)(struct fields *request, struct err *err);
	/* TAG_ENV fields for every command, which `wake` may change. May be NULL. */
	const struct buf *environment;
	/* Confines a command that asks for it, in its own process. NULL refuses such commands. */
	int (*confine)(struct fields *request, struct err *err);
	/* Called once, when requests can be served. May be NULL. */
	void (*ready)(void);
	void *context;
};

/* Returns only if it cannot start. Commands that ask for no stdin get this process's. */
int agent_serve(const struct agent_config *config, struct err *err);
