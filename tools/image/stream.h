/* A decoder on a thread of its own, so that hashing and decompressing overlap the writing. */
#pragma once

#include "tools/image/oci.h"

struct stream;

/* Borrows `fd` and `blob`, which may be NULL. Call stream_close whatever the result. */
MUST_CHECK int stream_open(int fd, const struct oci_descriptor *blob, struct stream **stream,
			   struct err *err);
void stream_close(struct stream *stream);

/*
 * Gives the next bytes, valid until the next call. Returns 1, or 0 at the end of input that has
 * proved sound. The end and a failure are both given again on every later call.
 */
MUST_CHECK int stream_next(struct stream *stream, struct slice *chunk, struct err *err);
/* Of the descriptor. */
uint64_t stream_bytes_read(const struct stream *stream);
