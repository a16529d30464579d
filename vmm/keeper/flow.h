/*
 * Bytes on their way through the keeper in one direction. Bulk that needs no check, which is a raw
 * stream or a long raw frame's payload, waits in a pipe, so that the kernel need not copy it.
 */
#pragma once

#include "vmm/base/buf.h"

/* Most links carry a few small frames, so a buffer grows only once it has been filled. */
#define FIRST_READ_BYTES KIB
#define BULK_READ_BYTES (128 * KIB)

enum flow_content {
	FLOW_REQUEST, /* the keeper reads all of it */
	FLOW_FRAMES,
	FLOW_RAW,
};

/* Zero to begin with. */
struct flow {
	struct buf bytes;
	size_t checked; /* how many may be passed on */
	bool ended;     /* the source has sent its last */
	bool shut;      /* the destination takes no more */
	bool source_reset,
		destination_reset; /* a socket says so only once, to whoever asks first */

	bool has_pipe, is_bulk;
	int pipe[2];
	size_t piped;
	size_t missing; /* of the frame that ends in the pipe; until 0, none of it may be passed on
			 */
	size_t ahead;   /* how many of `checked` come before the pipe's */
};

void flow_free(struct flow *flow);

bool flow_has_output(const struct flow *flow);
bool flow_wants_input(const struct flow *flow);

/*
 * Call it when `from` is readable, with every whole frame passed on. Returns how much payload it
 * has accepted by itself, and so will never show as unchecked.
 */
size_t flow_read(struct flow *flow, enum flow_content content, int from, int to);
void flow_drop_unchecked(struct flow *flow);
void flow_write(struct flow *flow, int to);
void flow_pass_on_end(struct flow *flow, int to);
