/*
 * The agent protocol, version 1. docs/agent-protocol.md is the full description.
 * Framing is in vmm/base/frame.h, and the encoding of fields in vmm/base/fields.h.
 *
 * A connection carries one request, so vsock's credit is the only flow control needed. The one
 * exception: after the reply to AGENT_WAKE, the connection takes another request.
 *
 * Agents live on inside snapshots, so numbers here are never changed or reused. An agent refuses
 * a request with a field that it does not know; a client ignores unknown fields in replies.
 */
#pragma once

#include "vmm/base/frame.h"

/* The agent listens here, for the host only. Ports below 1024 need guest root. */
#define AGENT_PORT 1
/* At the end of its boot the agent dials this host port, once. The host need not accept. */
#define AGENT_READY_PORT 1

#define AGENT_MAX_PAYLOAD (1024 * KIB)
/* The most that a sender puts in one frame of raw bytes. */
#define AGENT_CHUNK_BYTES (64 * KIB)

enum agent_frame {
	/* Requests: the first frame of a connection. */
	AGENT_HELLO = 0x10,
	AGENT_WAKE = 0x11,
	AGENT_EXEC = 0x12,
	AGENT_ATTACH = 0x13,
	AGENT_SIGNAL = 0x14,
	AGENT_RESIZE = 0x15,
	AGENT_COMMANDS = 0x16,
	AGENT_READ = 0x20,
	AGENT_WRITE = 0x21,
	AGENT_STAT = 0x22,
	AGENT_LIST = 0x23,
	AGENT_MKDIR = 0x24,
	AGENT_MOVE = 0x25,
	AGENT_REMOVE = 0x26,
	AGENT_GET_TREE = 0x27,
	AGENT_PUT_TREE = 0x28,
	AGENT_SCAN = 0x29,
	AGENT_LAST_REQUEST = 0x3f,

	/* Records within a request. FRAME_OK, FRAME_ERROR or AGENT_EXIT is the agent's last frame.
	 */
	AGENT_STARTED = 0x40,
	AGENT_EXIT = 0x41,
	AGENT_ENTRY = 0x42,
	AGENT_END = 0x43,
	AGENT_DROPPED = 0x44,
	AGENT_COMMAND = 0x45,
	AGENT_LAST_RECORD = 0x7f,

	/* Raw bytes. */
	AGENT_STDIN = 0x80,
	AGENT_STDOUT = 0x81,
	AGENT_STDERR = 0x82,
	AGENT_DATA = 0x83,
	AGENT_LAST_RAW = 0xff,
};

/* One numbering for the fields of all frames. Tags 1 and 2 belong to FRAME_ERROR. */
enum agent_tag {
	/* AGENT_WAKE */
	TAG_ENTROPY = 3,    /* bytes */
	TAG_TIME_NS = 4,    /* the wall clock */
	TAG_HOSTNAME = 5,   /* string */
	TAG_GENERATION = 6, /* rises at every wake-up */
	TAG_NO_HOOKS = 7,

	/* AGENT_EXEC */
	TAG_ARG = 10, /* string, repeated */
	TAG_ENV = 11, /* "NAME=value", repeated; a later one wins */
	TAG_CWD = 12,
	TAG_USER = 13, /* also on file requests */
	TAG_TIMEOUT_MS = 14,

	/* AGENT_EXIT */
	TAG_OUTCOME = 30, /* enum agent_outcome */
	TAG_EXIT_CODE = 31,
	TAG_SIGNAL = 32,
};

enum agent_outcome {
	OUTCOME_EXITED = 0,
	OUTCOME_SIGNALLED = 1,
	OUTCOME_TIMED_OUT = 2,
	OUTCOME_OUT_OF_MEMORY = 3,
};
