/* The programs that run at each wake-up, one after another, as root. */
#pragma once

#include "guest/cgroup.h"
#include "guest/events.h"

struct agent_hooks {
	struct agent_events *events;
	struct agent_cgroups *cgroups;
	const char *folder;
	uint64_t deadline_ms; /* for all of them together */
	void (*done)(struct agent_hooks *hooks);

	struct agent_child runner;
	struct agent_cgroup cgroup;
	struct agent_timer timer;
};

/* If there are any, starts them and returns true; `done` is then called later. */
bool agent_hooks_start(struct agent_hooks *hooks);
/* Kills a run that is under way, if there is one, and calls `done` for it. */
void agent_hooks_abort(struct agent_hooks *hooks);
