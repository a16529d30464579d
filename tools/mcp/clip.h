/* The start and the end of output of any length. */
#pragma once

#include "vmm/base/buf.h"

/* Zero-initialise all but `limit`. */
struct clip {
	size_t limit;
	struct buf head, tail;
	uint64_t total;
};

void clip_add(struct clip *clip, struct slice bytes);
/* Appends it all or, past `budget` bytes, both ends around a mark. `budget` is within the limit. */
void clip_render(const struct clip *clip, size_t budget, struct buf *out);
void clip_free(struct clip *clip);
#define SCOPED_CLIP __attribute__((cleanup(clip_free))) struct clip

/* The nearest place to cut UTF-8 at or before `at`, or at or after it. `at` is within the text. */
size_t cut_before(struct slice text, size_t at);
size_t cut_after(struct slice text, size_t at);
