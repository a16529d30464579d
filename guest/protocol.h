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

/* Rises whenever a request or a field is added. */
#define AGENT_REVISION 4
/* The first that sets up a network, and knows AGENT_DIAL. */
#define AGENT_NETWORK_REVISION 2

#define AGENT_MAX_PAYLOAD (1024 * KIB)
/* The most that a sender puts in one frame of raw bytes. */
#define AGENT_CHUNK_BYTES (64 * KIB)

#define AGENT_MAX_LABEL_BYTES (4 * KIB)

/* Limits on a tree that is copied. A scan has neither. */
#define AGENT_TREE_MAX_DEPTH 256
#define AGENT_TREE_MAX_PATH 4095

/* The most TAG_PROTECT fields in a request, and the most TAG_WRITABLE. */
#define AGENT_MAX_SCOPE_PATHS 64
/* As a value of TAG_PROTECT, stands for the configuration files of shells and git. */
#define AGENT_PROTECT_PRESET "config"

enum agent_frame {
	/* Requests: the first frame of a connection. */
	AGENT_HELLO = 0x10,
	AGENT_WAKE = 0x11,
	AGENT_EXEC = 0x12,
	AGENT_ATTACH = 0x13,
	AGENT_SIGNAL = 0x14,
	AGENT_RESIZE = 0x15,
	AGENT_COMMANDS = 0x16,
	AGENT_QUIESCE = 0x17,
	AGENT_INPUT = 0x18,
	AGENT_USAGE = 0x1c,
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
	AGENT_DIAL = 0x2a, /* only from the keeper; raw bytes follow its empty FRAME_OK */
	AGENT_WATCH = 0x2b,
	AGENT_LAST_REQUEST = 0x3f,

	/* Records within a request. The agent ends with FRAME_OK, FRAME_ERROR or AGENT_EXIT. */
	AGENT_STARTED = 0x40,
	AGENT_EXIT = 0x41,
	AGENT_ENTRY = 0x42,
	AGENT_END = 0x43,
	AGENT_DROPPED = 0x44,
	AGENT_COMMAND = 0x45,
	AGENT_CHANGE = 0x46,
	AGENT_LAST_RECORD = 0x7f,

	/* Raw bytes. */
	AGENT_STDIN = 0x80,
	AGENT_STDOUT = 0x81,
	AGENT_STDERR = 0x82,
	AGENT_DATA = 0x83,
	AGENT_LAST_RAW = 0xff,
};

/*
 * One numbering for the fields of all frames. Tags 1 and 2 belong to FRAME_ERROR. A field is an
 * integer unless it says otherwise; a flag is an integer that is set when present and not 0.
 */
enum agent_tag {
	/* AGENT_WAKE */
	TAG_ENTROPY = 3,    /* bytes */
	TAG_TIME_NS = 4,    /* the wall clock */
	TAG_HOSTNAME = 5,   /* string */
	TAG_GENERATION = 6, /* rises at every wake-up */
	TAG_NO_HOOKS = 7,   /* flag */

	/* The reply to AGENT_HELLO */
	TAG_VERSION = 8, /* string */
	TAG_REVISION = 9,

	/* AGENT_EXEC */
	TAG_ARG = 10,  /* string, repeated */
	TAG_ENV = 11,  /* "NAME=value", repeated; a later one wins */
	TAG_CWD = 12,  /* string */
	TAG_USER = 13, /* string; also on file requests */
	TAG_TIMEOUT_MS = 14,
	TAG_STDIN = 15, /* flag */
	TAG_PTY = 16,   /* flag */
	TAG_ROWS = 17,
	TAG_COLUMNS = 18,
	TAG_DETACH = 19, /* flag */

	/* Commands that have started */
	TAG_COMMAND = 20, /* the agent's number for it */
	TAG_PID = 21,
	TAG_ATTACHED = 22, /* flag */

	/* AGENT_EXIT */
	TAG_OUTCOME = 30,   /* enum agent_outcome */
	TAG_EXIT_CODE = 31, /* also 126 or 127 in the FRAME_ERROR of a program that cannot run */
	TAG_SIGNAL = 32,
	TAG_WALL_US = 33,
	TAG_CPU_US = 34,
	TAG_PEAK_BYTES = 35,

	/* AGENT_DROPPED */
	TAG_STDOUT_BYTES = 36,
	TAG_STDERR_BYTES = 37,

	/* File requests */
	TAG_PATH = 40,     /* string */
	TAG_NEW_PATH = 41, /* string */
	TAG_OFFSET = 42,
	TAG_LENGTH = 43,
	TAG_RECURSIVE = 44,  /* flag */
	TAG_PARENTS = 45,    /* flag */
	TAG_FOLLOW = 46,     /* flag */
	TAG_PRIVILEGED = 47, /* flag: acts for TAG_USER, but no permission stops it */

	/* AGENT_ENTRY */
	TAG_NAME = 50, /* string: one component */
	TAG_DEPTH = 51,
	TAG_TYPE = 52, /* enum agent_file_type */
	TAG_MODE = 53, /* the low 12 bits */
	TAG_UID = 54,
	TAG_GID = 55,
	TAG_SIZE = 56,
	TAG_INODE = 57,
	TAG_MTIME_NS = 58, /* signed */
	TAG_CTIME_NS = 59, /* signed */
	TAG_TARGET = 60,   /* string: where a symbolic link points */
	TAG_LINK = 61,     /* in a tree, numbers the files that have several names, from 1 */

	/* The end of a tree */
	TAG_SKIPPED = 62, /* how many sockets and devices were left out */

	/* AGENT_WAKE: the sandbox's policy. A field that is absent leaves things as they are. */
	TAG_READ_ONLY = 70,  /* flag */
	TAG_PROTECT = 71,    /* string, repeated */
	TAG_PIDS_MAX = 72,   /* 0: no limit */
	TAG_DISK_BYTES = 73, /* the disk is growing to this, and the file system must follow */

	/* AGENT_EXEC: the scope of one command */
	TAG_NO_NET = 75,   /* flag */
	TAG_WRITABLE = 76, /* string, repeated */

	/* AGENT_EXIT: the limits that the command ran into. Each is present only if not 0. */
	TAG_FORKS_REFUSED = 80,
	TAG_OOM_KILLS = 81,
	TAG_DISK_FULL = 82, /* flag */
	TAG_DENIED = 83,    /* a record of DENIED_ fields, repeated. The keeper adds it */

	/* AGENT_WAKE: the network. With TAG_ENTROPY or TAG_NETWORK, one that is absent is lifted.
	 */
	TAG_NETWORK = 90,     /* enum agent_network */
	TAG_CERTIFICATE = 91, /* string: an authority to trust, as PEM */
	TAG_SHARED_ENV = 92,  /* "NAME=value" for every command, repeated; TAG_ENV wins */

	/* AGENT_DIAL */
	TAG_PORT = 93,

	/* AGENT_HELLO */
	TAG_SETTLE = 94, /* flag: reply at a good moment for a snapshot */

	/* AGENT_WAKE */
	TAG_DEFAULTS = 95, /* the image's: a record of TAG_ENV, TAG_CWD and TAG_USER */
	TAG_MOUNT = 105,   /* string, repeated: where each disk after the root goes */
	TAG_FROZEN = 106,  /* 1 stops every command's processes, and 0 lets them go on */
	TAG_COPIED =
		107, /* string, repeated: one more folder for the preset to find repositories in */

	/* File requests */
	TAG_DETAILS = 110,   /* flag: entries have TAG_PATH, TAG_ATTRIBUTE and the next group */
	TAG_FROM_HOME = 111, /* flag: a relative path starts at the user's home */
	TAG_SUDO = 112,      /* flag: TAG_PRIVILEGED, unless the policy has withdrawn sudo */
	TAG_ATTRIBUTE = 113, /* "NAME=value" for the extended attribute user.NAME, repeated */

	/* AGENT_ENTRY, with TAG_DETAILS */
	TAG_OWNER = 114,    /* string */
	TAG_GROUP = 115,    /* string */
	TAG_RESOLVED = 116, /* string: where a symbolic link leads in the end */
	TAG_RESOLVED_TYPE = 117,

	/* AGENT_CHANGE */
	TAG_CHANGE = 118,  /* enum agent_change */
	TAG_CHANGED = 119, /* string: a path from the watched directory */

	/* AGENT_EXEC and AGENT_COMMAND */
	TAG_LABEL = 120, /* bytes, which mean nothing to the agent */
	TAG_SHARED =
		121, /* flag: only AGENT_END closes stdin, and a delivered result stays a while */

	/* The reply to AGENT_USAGE */
	TAG_MEMORY_FILL = 125, /* a record of FILL_ fields */
	TAG_DISK_FILL = 126,   /* the same, for the root file system */
	TAG_CACHED_BYTES = 127,
};

/* In bytes. */
enum {
	FILL_TOTAL = 1,
	FILL_USED = 2,
};

enum agent_network {
	NETWORK_NONE = 0,    /* set up as for a gateway, but no connection can exist */
	NETWORK_GATEWAY = 1, /* as in vmm/net/layout.h */
	NETWORK_TAP = 2,     /* an ordinary Ethernet card, for the operator to set up */
};

/* What the network refused while a command ran. Each is absent if it is not known. */
enum {
	DENIED_HOST = 1, /* string: a name or an address */
	DENIED_PORT = 2,
	DENIED_PROTOCOL = 3, /* string: "dns", "tcp", "udp" or "icmp" */
	DENIED_REASON = 4,   /* string */
	DENIED_FIX = 5,      /* string: a rule that would allow it */
};

enum agent_outcome {
	OUTCOME_EXITED = 0,
	OUTCOME_SIGNALLED = 1,
	OUTCOME_TIMED_OUT = 2,
	OUTCOME_OUT_OF_MEMORY = 3,
};

enum agent_change {
	CHANGE_CREATE = 1,
	CHANGE_WRITE = 2,
	CHANGE_REMOVE = 3,
	CHANGE_RENAME = 4,
	CHANGE_ATTRIBUTES = 5,
};

enum agent_file_type {
	FILE_REGULAR = 1,
	FILE_DIRECTORY = 2,
	FILE_SYMLINK = 3,
	FILE_FIFO = 4,
	FILE_SOCKET = 5,
	FILE_CHARACTER_DEVICE = 6,
	FILE_BLOCK_DEVICE = 7,
	FILE_HARD_LINK = 8, /* only in a tree: another name for the earlier file TAG_LINK */
};

/* The environment that every program starts with. */
#define AGENT_DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define AGENT_DEFAULT_LANG "LANG=C.UTF-8"
