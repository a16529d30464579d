/*
 * Requests that a sandbox's keeper answers itself. They share the sandbox's socket with the agent
 * protocol, and docs/control-protocol.md describes them. Numbers are never changed or reused.
 */
#pragma once

#include "vmm/base/frame.h"

#define CONTROL_MAX_PAYLOAD (64 * KIB)
/* The most TAG_DENIED that a keeper adds to an AGENT_EXIT: the latest that differ. */
#define CONTROL_MAX_DENIED 64

/* Each is a CONTROL_REHEARSE and a command. One more CONTROL_REHEARSE follows the last. */
#define REHEARSALS 2

enum control_frame {
	CONTROL_STATUS = 0x100,
	CONTROL_REMOVE = 0x101,
	CONTROL_CONNECT = 0x102,
	CONTROL_SNAPSHOT = 0x103,
	CONTROL_ROLLBACK = 0x104,
	CONTROL_PAUSE = 0x105,
	CONTROL_UPDATE = 0x106,
	CONTROL_STATS = 0x107,
	CONTROL_NETWORK = 0x108,
	CONTROL_PUBLISH = 0x109,
	CONTROL_UNPUBLISH = 0x10a,
	CONTROL_DIAL = 0x10b,
	CONTROL_BIND = 0x10c,
	CONTROL_REHEARSE = 0x180, /* for vmm's own use; see vmm/keeper/working_set.c */
	CONTROL_LOADED = 0x181,   /* the same; see vmm/keeper/loading.c */
};

enum control_tag {
	CONTROL_PORT = 3,
	CONTROL_NAME = 4,
	CONTROL_SNAPSHOT_ID = 5,
	CONTROL_HOLD = 6,
	CONTROL_KEEPER_PID = 7,
	CONTROL_MONITOR_PID = 8,
	CONTROL_GENERATION = 9,
	CONTROL_SEALED_BYTES = 10,
	CONTROL_PHASES = 11,
	CONTROL_MILLICPUS = 12,
	CONTROL_MEMORY = 13,
	CONTROL_PIDS = 14,
	CONTROL_DISK_RATE = 15,
	CONTROL_TTL_MS = 16,
	CONTROL_IDLE_PAUSE_MS = 17,
	CONTROL_COUNTERS = 18,
	CONTROL_BALLOON_BYTES = 19,
	CONTROL_DISK_READ_BYTES = 20,
	CONTROL_DISK_WRITTEN_BYTES = 21,
	CONTROL_IO_BACKEND = 22,
	CONTROL_DISK_BYTES = 23,
	CONTROL_NET_RATE = 24,
	CONTROL_NET_SENT_BYTES = 25,
	CONTROL_NET_RECEIVED_BYTES = 26,
	CONTROL_SETTINGS = 27,
	CONTROL_DROPPED = 28,
	CONTROL_GRANTS = 29,
	CONTROL_HOST_PORT = 30,
	CONTROL_SANDBOX_ID = 31,
	CONTROL_OUTLIVES_CLIENT = 40,
	CONTROL_COPIED = 41, /* a path in the guest, repeated */
};

/* What becomes of an unnamed snapshot while the connection that asked for it stays open. */
enum control_hold {
	HOLD_NONE = 0,
	HOLD_KEEP = 1, /* it is safe from collection */
	HOLD_UNDO = 2, /* the same, and closing without a FRAME_OK rolls back to it */
};
