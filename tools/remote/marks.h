/*
 * A set of chunks, each known by the first 8 bytes of its hash. Mistaking one chunk for another
 * only ever keeps garbage, or makes a push wait.
 */
#pragma once

#include "vmm/base/util.h"

/* Zero-initialise it. Running out of memory sets `failed`. */
struct marks {
	uint64_t *mark;
	size_t count, capacity;
	size_t sorted; /* so many at the start are in order, with no repeats */
	bool failed;
};

static inline uint64_t mark_of(const void *hash)
{
	return load_le64(hash);
}

void marks_add(struct marks *marks, uint64_t mark);
void marks_sort(struct marks *marks);
/* Sees only what was added before the last marks_sort. */
bool marks_have(const struct marks *marks, uint64_t mark);
void marks_free(struct marks *marks);

#define SCOPED_MARKS __attribute__((cleanup(marks_free))) struct marks
