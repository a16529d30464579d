/*
 * The uncompressed bytes of a tar. Its start can be read again, because only its entries tell a
 * root from an archive of layers, and such an archive may name its layers last.
 */
#pragma once

#include "tools/image/stream.h"

struct tape {
	uint64_t position;

	/* The first `kept_bytes` lie in this file: the input itself if it is plain, or a spool. */
	int kept_fd;
	uint64_t kept_offset, kept_bytes;
	uint8_t *buffer;

	struct stream *stream; /* the rest, if there is any */
	bool is_spooling;
	uint64_t input_bytes; /* 0 if unknown */
};

/* These borrow their arguments. `spool_fd` is an empty file. Call tape_close whatever the result.
 */
MUST_CHECK int tape_open(struct tape *tape, int fd, int spool_fd, struct err *err);
MUST_CHECK int tape_open_layer(struct tape *tape, int fd, const struct oci_descriptor *layer,
			       struct err *err);
void tape_close(struct tape *tape);

/* As stream_next. */
MUST_CHECK int tape_next(struct tape *tape, struct slice *chunk, struct err *err);
/* Passes up to `len` bytes if that saves reading them, and returns how many. */
uint64_t tape_skip(struct tape *tape, uint64_t len);
/* Goes back to the start, once. Nothing more is spooled. */
void tape_rewind(struct tape *tape);
/* Of the input, to compare with tape->input_bytes. */
uint64_t tape_bytes_read(const struct tape *tape);
