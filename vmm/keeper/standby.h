/* A sandbox that waits in a pool. Its starter is the pool's manager, until a client claims it. */
#pragma once

#include "vmm/keeper/link.h"
#include "vmm/protocol/launch.h"

struct keeper;

enum standby_step {
	STANDBY_OVER, /* it has been claimed, or never was in a pool */
	STANDBY_WAKING,
	STANDBY_REHEARSING, /* the warm-up's command runs */
	STANDBY_SETTLING,
	STANDBY_WAITING,
};

struct standby {
	enum standby_step step;
	uint64_t due; /* when the step ends, on monotonic_ns; or 0 */
	unsigned rounds;
	bool offered;  /* the manager counts on it */
	bool parked;   /* it is back at its snapshot, with its vCPUs stopped */
	bool dialled;  /* the keeper's connection to the agent is new, and for the next wake-up */
	int rehearsal; /* the client's end of the warm-up's link */
	int cpu_limit; /* the cgroup's file, opened while that was allowed; or -1 */

	/* What the claim brought, which the launch points into. */
	struct launch_network network;
	struct buf first_request;
};

/* standby.c. Gives it a cgroup if the host allows, before its monitor starts. */
void standby_make_cgroup(struct keeper *keeper);
void standby_woke(struct keeper *keeper);
void standby_read_rehearsal(struct keeper *keeper);
void standby_step_ended(struct keeper *keeper);
/* Puts the machine back to its snapshot. */
MUST_CHECK int standby_rewind(struct keeper *keeper, bool park, struct err *err);

/* claim.c. For when the manager has spoken, or gone. */
void claim_receive(struct keeper *keeper);
