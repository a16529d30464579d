/*
 * A file or a whole tree as a stream of frames. The agent and the host use the same code in both
 * directions, and the receiver trusts nothing that it is sent.
 *
 * An entry has a depth and a single name, never a path, so it can only land in a directory that
 * the receiver has open already.
 */
#pragma once

#include "guest/path.h"
#include "guest/stream.h"

/* Bounds the names that a receiver remembers for hard links. */
#define TREE_MAX_LINK_BYTES (64 * MIB)

/* Zero-initialise it. */
struct tree_progress {
	uint64_t files, bytes;
	uint64_t skipped;                                 /* sockets and devices */
	void (*advanced)(struct tree_progress *progress); /* may be NULL */
};

void tree_progress_add(struct tree_progress *progress, uint64_t files, uint64_t bytes);

/* Opens the file or directory to send, following symbolic links. Returns a descriptor. */
MUST_CHECK int tree_open_source(const char *path, struct err *err);
/* Queues the tree up to its last frame, of type `end`, which the caller flushes. */
MUST_CHECK int tree_send(struct agent_stream *stream, int source, const char *path, uint16_t end,
			 struct tree_progress *progress, struct err *err);
/* Unless it is 0, `mode` replaces every entry's. Whoever may read a directory may then enter it. */
MUST_CHECK int tree_send_with_mode(struct agent_stream *stream, int source, const char *path,
				   unsigned mode, uint16_t end, struct tree_progress *progress,
				   struct err *err);
/* Queues up to `limit` bytes of `fd` as AGENT_DATA. */
MUST_CHECK int tree_send_content(struct agent_stream *stream, int fd, uint64_t limit,
				 const char *path, struct tree_progress *progress, struct err *err);

struct tree_destination {
	const char *path;
	/*
	 * If `path` is a directory, the copy goes inside it under this name. With NULL, the
	 * contents of a directory are merged into it instead.
	 */
	const char *name;
	struct agent_owner owner;
	/* Keeps set-id bits, and writes a file through a symbolic link that `path` itself names. */
	bool trusted_sender;
};

/* Takes a tree up to its last frame, of type `end`. A file appears whole or not at all. */
MUST_CHECK int tree_receive(struct agent_stream *stream, const struct tree_destination *destination,
			    uint16_t end, struct tree_progress *progress, struct err *err);

/* Writes all of `data`, and waits if `fd` is a FIFO that fills. */
MUST_CHECK int tree_write_content(const struct agent_stream *stream, int fd, struct slice data);
/* A FIFO that was opened without blocking reads as empty until it has had a writer. */
MUST_CHECK int tree_await_writer(struct agent_stream *stream, int fifo, struct err *err);
