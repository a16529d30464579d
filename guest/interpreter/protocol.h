/*
 * What `py` and the server say to each other; vmm_interpreter/wire.py has the same numbers. The
 * two are installed together, so this protocol has no versions. A connection carries one request.
 */
#pragma once

#include "vmm/base/util.h"

#define PY_MAX_CODE_BYTES (16 * MIB)
#define PY_MAX_REPLY_BYTES (48 * MIB)
#define PY_DEFAULT_CONTEXT "default"
#define PY_MAX_NAME_BYTES 36
/* Where the server finds the socket that `py` has bound for it. */
#define PY_LISTENER_FD 3

enum py_frame {
	/* To a context. */
	PY_RUN = 3,
	PY_WARM_UP = 4,
	/* To the supervisor. */
	PY_FIND = 5,
	PY_CREATE = 6,
	PY_LIST = 7,
	PY_RESTART = 8,
	PY_REMOVE = 9,
	PY_EXPLAIN = 10, /* why did this process hang up in the middle of a call? */
	PY_STOP = 11,
	/* To `py`. */
	PY_STARTED = 12, /* the context's pid, with its stdout and stderr pipes to read */
	PY_STDOUT = 13,  /* bytes to print as they are, after what the pipes hold */
	PY_STDERR = 14,
	PY_SYNC = 15, /* answered with one byte, once all before it is printed */
	PY_DONE = 16, /* the exit status, in one byte */
};

enum py_tag {
	PY_TAG_JSON = 1,
	PY_TAG_CONTEXT = 2,
	PY_TAG_CODE = 3,
	PY_TAG_CWD = 4,
	PY_TAG_ENVIRONMENT = 5, /* "NAME=value" and a NUL, for each */
	PY_TAG_OVERRIDES = 6,   /* the same, for this call alone */
	PY_TAG_PID = 7,
};
