/*
 * A pool's socket, and the channels from its manager to the keepers that wait. All ends are vmm,
 * and a client that is not understood starts a sandbox as usual.
 */
#pragma once

#include <sys/stat.h>

#include "vmm/base/frame.h"

#define POOL_MAX_PAYLOAD (16 * MIB)

enum pool_frame {
	/*
	 * SOURCE, PROGRAM and NEEDS_CGROUP, in that order; RECORD; and optionally the rest up to
	 * FD_TAP. The manager only peeks at it, and hangs up if it has nothing that fits. Otherwise
	 * a keeper gets the connection, and answers as it would the client that forked it.
	 */
	POOL_CLAIM = 0x300,
	/* Between those, with WANTS_GATEWAY: the keeper sends ID, and gets the channel to one. */
	POOL_GATEWAY,

	/* Each is answered with the pool's status. */
	POOL_STATUS,
	POOL_RESIZE,  /* MIN, MAX; once that many are ready, or FRAME_ERROR */
	POOL_REFRESH, /* once the sandboxes of a FROM that has changed or gone have ended */
	POOL_END,     /* once all that waited have ended */

	/* A keeper says FRAME_OK with HAS_CGROUP when it is ready, and then gets this. */
	POOL_HAND_OVER, /* a claimer's connection */
};

/* Tells this build from the one that it replaces, whose keepers must not serve after an upgrade. */
static inline uint64_t pool_program_stamp(void)
{
	struct stat program = {0};

	stat("/proc/self/exe", &program);
	return (uint64_t)program.st_size ^
	       ((uint64_t)program.st_mtim.tv_sec * NS_PER_S + (uint64_t)program.st_mtim.tv_nsec);
}

enum pool_tag {
	POOL_SOURCE = 3, /* the id of a snapshot or template */
	POOL_NEEDS_CGROUP,
	POOL_PROGRAM, /* pool_program_stamp */
	POOL_RECORD,
	POOL_FIRST_REQUEST,
	POOL_SETTINGS,
	POOL_GRANTS,
	POOL_WANTS_GATEWAY,
	POOL_FD_OWNER, /* the index of a descriptor that came with the frame */
	POOL_FD_TAP,
	POOL_ID,
	POOL_HAS_CGROUP,
	POOL_MIN,
	POOL_MAX,
	POOL_REPORT,      /* a JSON object */
	POOL_LOADS_FILES, /* optional in a claim; as in struct launch */
};
