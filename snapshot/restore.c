#include "snapshot/restore.h"

#include <sys/mman.h>
#include <sys/uio.h>

/* A process may have 65,530 mappings. Leave most of them to rollbacks and the balloon. */
#define MAX_MAPPINGS 8192
/* Reading a gap this short costs a disk less than a second request. */
#define READ_AHEAD_BRIDGE 8

static bool same_mapping(const struct extent *a, const struct extent *b)
{
	return a->layer == b->layer && a->first - a->file_page == b->first - b->file_page;
}

/* A host with smaller pages may have written extents that this one can only copy. */
static bool can_map(const struct memory *memory, const struct extent *extent)
{
	return ram_can_map(memory->ram, (struct page_run){extent->first, extent->count},
			   extent->file_page);
}

/*
 * Maps `*index` together with the later extents that continue it in the same file, reaching over
 * the short ones between, which it lists as to be copied. Moves *index to the last one covered.
 */
static int map_span(struct memory *memory, size_t *index, struct buf *copies)
{
	const struct extent_map *map = memory_map_of(memory);
	const struct extent *first = &map->extent[*index];
	const struct extent *last = first;

	for (const struct extent *next = first + 1; next < map->extent + map->count; next++) {
		if (same_mapping(first, next) && can_map(memory, next))
			last = next;
		else if (next->count >= RESTORE_SHORTEST_MAPPING)
			break;
	}
	*index = (size_t)(last - map->extent);
	for (const struct extent *inner = first; inner < last; inner++)
		if (!same_mapping(first, inner))
			buf_append(copies, inner, sizeof(*inner));
	return memory_map_extent(memory, first, extent_end(last));
}

static int map_long_extents(struct memory *memory, struct buf *copies)
{
	const struct extent_map *map = memory_map_of(memory);
	size_t mappings = 0;
	int rc = 0;

	for (size_t i = 0; !rc && i < map->count; i++) {
		const struct extent *extent = &map->extent[i];

		if (!extent_has_data(extent))
			continue;
		if (extent->count >= RESTORE_SHORTEST_MAPPING && can_map(memory, extent) &&
		    mappings++ < MAX_MAPPINGS)
			rc = map_span(memory, &i, copies);
		else
			buf_append(copies, extent, sizeof(*extent));
	}
	return !rc && copies->failed ? -ENOMEM : rc;
}

/* A refusal costs only speed. */
static void advise(const struct memory *memory, struct page_run run, int advice)
{
	run = ram_widen(memory->ram, run);
	madvise(memory->ram->host + run.first * PAGE_BYTES, run.count * PAGE_BYTES, advice);
}

/* One page stands for all: a layer mostly leaves the page cache whole. */
static bool is_cold(const struct memory *memory, struct slice list)
{
	uint8_t byte;

	for (struct page_run run; page_list_next(&list, &run);) {
		struct extent part = extents_at(memory_map_of(memory), run.first, run.first + 1);

		if (extent_has_data(&part))
			return preadv2(memory->view->fd[part.layer], &(struct iovec){&byte, 1}, 1,
				       (off_t)(part.file_page * PAGE_BYTES), RWF_NOWAIT) < 0 &&
			       errno == EAGAIN;
	}
	return false;
}

/* Starts all the reads at once, where faults would wait for each in turn. */
static void read_ahead(const struct memory *memory, struct slice list)
{
	struct page_run span = {0};

	for (struct page_run run; page_list_next(&list, &run);) {
		if (span.count && run.first - (span.first + span.count) > READ_AHEAD_BRIDGE) {
			advise(memory, span, MADV_WILLNEED);
			span.count = 0;
		}
		span.first = span.count ? span.first : run.first;
		span.count = run.first + run.count - span.first;
	}
	advise(memory, span, MADV_WILLNEED);
}

static int copy_extent(struct memory *memory, const struct extent *extent)
{
	uint8_t *to = memory->ram->host + extent->first * PAGE_BYTES;

	if (!extent_has_data(extent)) {
		memset(to, 0, extent->count * PAGE_BYTES);
		return 0;
	}

	const uint8_t *from = view_bytes(memory->view, extent);

	if (!from)
		return -errno;
	for (size_t page = 0; page < extent->count; page++)
		memcpy(to + page * PAGE_BYTES, from + page * PAGE_BYTES, PAGE_BYTES);
	return 0;
}

static int copy_extents(struct memory *memory, const struct buf *copies)
{
	const struct extent *extents = (const struct extent *)copies->data;
	int rc = 0;

	for (size_t i = 0; !rc && i < copies->len / sizeof(*extents); i++)
		rc = copy_extent(memory, &extents[i]);
	return rc;
}

int restore_memory(struct memory *memory, const struct working_set *expected)
{
	struct slice written = working_set_written(expected);
	SCOPED_BUF copies = {0};
	int rc = map_long_extents(memory, &copies);

	if (rc)
		return rc;
	if (is_cold(memory, buf_slice(&expected->read))) {
		read_ahead(memory, written);
		read_ahead(memory, buf_slice(&expected->read));
	}
	/* Before the copies, most of which go to these same pages. */
	for (struct page_run run; page_list_next(&written, &run);)
		advise(memory, run, MADV_POPULATE_WRITE);
	return copy_extents(memory, &copies);
}
