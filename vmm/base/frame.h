/*
 * Framing for every stream socket in the project:
 *
 *     u32 payload length, u16 type, u16 protocol version, payload       all little-endian
 *
 * The payload is a record of fields, or raw bytes for the data types.
 */
#pragma once

#include "vmm/base/err.h"
#include "vmm/base/fields.h"

#define FRAME_HEADER_BYTES 8
#define FRAME_VERSION 1

/* The two replies that all protocols share. Each protocol numbers its own types from 3. */
enum {
	FRAME_OK = 1,
	FRAME_ERROR = 2,
};

/* The fields of FRAME_ERROR. */
enum {
	ERROR_CODE = 1,    /* a Linux errno, positive */
	ERROR_MESSAGE = 2, /* one line, for people */
};

struct frame {
	uint16_t type;
	struct slice payload;
};

/* What is appended between these two calls becomes the payload. */
size_t frame_begin(struct buf *out, uint16_t type);
void frame_end(struct buf *out, size_t begun);
void frame_put(struct buf *out, uint16_t type, struct slice payload);
void frame_put_error(struct buf *out, int code, const char *message);

/*
 * Looks at the start of `input`. Returns the size of the whole frame there, 0 if more bytes are
 * needed, -EMSGSIZE for a payload over `limit`, or -EPROTONOSUPPORT for another version.
 */
MUST_CHECK int frame_peek(struct slice input, size_t limit, struct frame *frame);

/* Turns a FRAME_ERROR into a message and a negative errno. */
int frame_error(const struct frame *frame, struct err *err);

/*
 * The calls below block until `deadline` on monotonic_ns (0: for ever), and raise no SIGPIPE.
 * A peer that has gone gives -EPIPE.
 */
MUST_CHECK int frame_send(int socket, uint16_t type, struct slice payload, uint64_t deadline);
/* Reads exactly one frame. Its payload lives in `storage`, whose old content is dropped. */
MUST_CHECK int frame_receive(int socket, struct buf *storage, size_t limit, struct frame *frame,
			     uint64_t deadline);

/* Descriptors that travel with a frame. The kernel passes at most 253 in a message. */
#define FRAME_MAX_FDS 253

struct frame_fds {
	size_t count;
	int fd[FRAME_MAX_FDS];
};

MUST_CHECK int frame_send_fds(int socket, uint16_t type, struct slice payload,
			      const struct frame_fds *fds, uint64_t deadline);
/* The caller owns what arrives in `fds`. */
MUST_CHECK int frame_receive_fds(int socket, struct buf *storage, size_t limit, struct frame *frame,
				 struct frame_fds *fds, uint64_t deadline);
/* Hands over the last one, or -1. */
int frame_fds_take_last(struct frame_fds *fds);
void frame_fds_close(struct frame_fds *fds);
