#include "tools/remote/marks.h"

#include <stdlib.h>

#define FEWEST_UNSORTED 4096

static int compare(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

bool marks_have(const struct marks *marks, uint64_t mark)
{
	return marks->sorted && bsearch(&mark, marks->mark, marks->sorted, sizeof(mark), compare);
}

/* Merges from the top down, so that only the newcomers need a copy. None is among the sorted. */
void marks_sort(struct marks *marks)
{
	size_t added = marks->count - marks->sorted, unique = 0, old = marks->sorted;

	if (!added)
		return;

	uint64_t *fresh = marks->mark + old, *copy = malloc(added * sizeof(*copy));

	if (!copy) {
		marks->failed = true;
		return;
	}
	qsort(fresh, added, sizeof(*fresh), compare);
	for (size_t i = 0; i < added; i++)
		if (!unique || copy[unique - 1] != fresh[i])
			copy[unique++] = fresh[i];
	marks->count = marks->sorted = old + unique;
	for (size_t to = marks->count; unique;) {
		bool takes_old = old && marks->mark[old - 1] > copy[unique - 1];

		marks->mark[--to] = takes_old ? marks->mark[--old] : copy[--unique];
	}
	free(copy);
}

static void make_room(struct marks *marks)
{
	marks_sort(marks);

	size_t capacity = marks->count + max_u64(marks->count / 4, FEWEST_UNSORTED);
	uint64_t *larger = reallocarray(marks->mark, capacity, sizeof(*larger));

	marks->failed |= !larger;
	if (larger) {
		marks->mark = larger;
		marks->capacity = capacity;
	}
}

void marks_add(struct marks *marks, uint64_t mark)
{
	if (marks->count == marks->capacity && !marks->failed)
		make_room(marks);
	if (!marks->failed && !marks_have(marks, mark))
		marks->mark[marks->count++] = mark;
}

void marks_free(struct marks *marks)
{
	free(marks->mark);
	*marks = (struct marks){0};
}
