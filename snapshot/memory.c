#include "snapshot/memory.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "snapshot/layer.h"
#include "vmm/base/fd.h"

/* Rollback copies shorter runs, which keeps them mapped in the guest and so saves faults. */
#define SHORTEST_REMAP 512
/* A first layer stores gaps up to this long as zeros, so that restoring it takes few mappings. */
#define FIRST_LAYER_BRIDGE 128
#define WRITE_BATCH 256
#define SHORTEST_PREALLOCATION 64

int memory_init(struct memory *memory, struct ram *ram, struct view *view)
{
	*memory = (struct memory){.ram = ram, .view = view};
	spare_catch_faults();

	int rc = pageset_init(&memory->freed, ram->size / PAGE_BYTES);

	return rc ? rc : pageset_init(&memory->sealed, ram->size / PAGE_BYTES);
}

void memory_fini(struct memory *memory)
{
	pageset_fini(&memory->freed);
	pageset_fini(&memory->sealed);
}

const struct extent_map *memory_map_of(const struct memory *memory)
{
	return &memory->view->content.map[SPACE_MEMORY];
}

static uint8_t *page_at(const struct memory *memory, uint64_t page)
{
	return memory->ram->host + page * PAGE_BYTES;
}

int memory_map_extent(struct memory *memory, const struct extent *extent, uint64_t end)
{
	return ram_remap(memory->ram, (struct page_run){extent->first, end - extent->first},
			 extent_has_data(extent) ? memory->view->fd[extent->layer] : -1,
			 extent->file_page);
}

void memory_release(struct memory *memory, struct page_run pages)
{
	pages = ram_narrow(memory->ram, pages);
	/* MADV_DONTNEED would bring back the layer's bytes. If this fails, the pages just stay. */
	if (ram_remap(memory->ram, pages, -1, 0))
		return;
	pageset_remove(&memory->ram->dirty, pages.first, pages.count);
	pageset_add(&memory->freed, pages.first, pages.count);
}

/* Where a page of `extent` is in the view, or NULL with errno. */
static const uint8_t *stored_page(struct memory *memory, const struct extent *extent, uint64_t page)
{
	if (!extent_has_data(extent))
		return zero_page;

	const uint8_t *bytes = view_bytes(memory->view, extent);

	return bytes ? bytes + (page - extent->first) * PAGE_BYTES : NULL;
}

/* Extends `changes` up to `end` over pages that nobody has written. */
static void list_clean_pages(const struct memory *memory, struct extent_map *changes, uint64_t end)
{
	while (changes->pages < end) {
		bool freed = pageset_has(&memory->freed, changes->pages);
		uint64_t count = pageset_span(&memory->freed, changes->pages, end - changes->pages);

		extents_append(changes, count, freed ? EXTENT_ZERO : EXTENT_UNCHANGED, 0);
	}
}

/*
 * Whether a logged page is unchanged, zeros or data (layer 0): KVM also logs pages that it only
 * mapped writable. `old` is the extent of an earlier page, and `stored` counts the data so far.
 */
static int classify(struct memory *memory, uint64_t page, uint64_t stored, struct extent *old,
		    uint32_t *layer)
{
	if (page >= extent_end(old))
		*old = extents_at(memory_map_of(memory), page, UINT32_MAX);

	/* While the spare has room, storing a page costs less than finding its old bytes. */
	bool taken_as_written = extent_has_data(old) && (stored < memory->spare.ready_pages ||
							 pageset_has(&memory->sealed, page));
	const uint8_t *before = taken_as_written ? zero_page : stored_page(memory, old, page);

	if (!before)
		return -errno;
	if (!taken_as_written && !memcmp(page_at(memory, page), before, PAGE_BYTES))
		*layer = EXTENT_UNCHANGED;
	else
		*layer = extent_has_data(old) && page_is_zero(page_at(memory, page)) ? EXTENT_ZERO
										     : 0;
	return 0;
}

/* A grain is stored whole or not at all, so that a restore can map it. */
static int list_changes(struct memory *memory, struct extent_map *changes)
{
	const uint64_t grain = memory->ram->grain;
	uint64_t stored = 0;

	for (struct page_run run = {0}; pageset_next(&memory->ram->dirty, &run);) {
		struct extent old = {0};

		list_clean_pages(memory, changes, run.first);
		for (uint64_t page = run.first; page < run.first + run.count; page += grain) {
			uint32_t layer = 0, next = 0;
			int rc = classify(memory, page, stored, &old, &layer);

			for (uint64_t i = 1; !rc && layer && i < grain; i++) {
				rc = classify(memory, page + i, stored, &old, &next);
				layer = next == layer ? layer : 0;
			}
			if (rc)
				return rc;
			extents_append(changes, grain, layer, layer ? 0 : stored);
			stored += layer ? 0 : grain;
		}
	}
	list_clean_pages(memory, changes, memory_map_of(memory)->pages);
	return changes->failed ? -ENOMEM : 0;
}

void memory_list_touched(struct memory *memory, bool only_changed, struct buf *list)
{
	uint64_t listed = 0;

	for (struct page_run run = {0}; pageset_next(&memory->ram->dirty, &run);) {
		for (uint64_t page = run.first; page < run.first + run.count; page++) {
			struct extent old = extents_at(memory_map_of(memory), page, page + 1);
			const uint8_t *before =
				only_changed ? stored_page(memory, &old, page) : NULL;

			if (before && !memcmp(page_at(memory, page), before, PAGE_BYTES))
				continue;
			page_list_append(list, (struct page_run){page, 1});
			if (++listed > WORKING_SET_MAX_PAGES)
				return;
		}
	}
}

static int bridge_gaps(struct extent_map *changes)
{
	struct extent_map bridged = {0};
	uint64_t stored = 0;

	for (size_t i = 0; i < changes->count; i++) {
		const struct extent *change = &changes->extent[i];
		bool keep = extent_has_data(change) || change->count <= FIRST_LAYER_BRIDGE;

		extents_append(&bridged, change->count, keep ? 0 : change->layer, stored);
		stored += keep ? change->count : 0;
	}
	extents_free(changes);
	*changes = bridged;
	return bridged.failed ? -ENOMEM : 0;
}

static int write_batch(int fd, struct iovec *parts, int count, uint64_t *offset)
{
	while (count) {
		ssize_t n = pwritev(fd, parts, count, (off_t)*offset);

		if (n < 0 && errno != EINTR)
			return -errno;
		while (n > 0 && count) {
			size_t step = min_u64((size_t)n, parts->iov_len);

			parts->iov_base = (char *)parts->iov_base + step;
			parts->iov_len -= step;
			*offset += step;
			n -= (ssize_t)step;
			if (!parts->iov_len) {
				parts++;
				count--;
			}
		}
	}
	return 0;
}

/* Stores the layer's pages from `first` on. Those before it went through the spare. */
static int store_changes(struct memory *memory, int fd, const struct extent_map *changes,
			 uint64_t first)
{
	struct iovec parts[WRITE_BATCH];
	uint64_t offset = first * PAGE_BYTES;
	int count = 0, rc = 0;

	for (size_t i = 0; !rc && i < changes->count; i++) {
		struct extent rest = changes->extent[i];
		uint64_t stored = first - min_u64(first, rest.file_page);

		if (extent_has_data(&rest) && stored < rest.count)
			parts[count++] = (struct iovec){page_at(memory, rest.first + stored),
							(rest.count - stored) * PAGE_BYTES};
		if (count == WRITE_BATCH || i + 1 == changes->count) {
			rc = write_batch(fd, parts, count, &offset);
			count = 0;
		}
	}
	return rc;
}

int memory_seal(struct memory *memory, int fd, struct extent_map *changes)
{
	int rc = list_changes(memory, changes);

	if (!rc && memory_map_of(memory)->count == 1)
		rc = bridge_gaps(changes);

	uint64_t pages = extents_data_pages(changes);
	uint64_t mapped = rc ? 0 : spare_store(&memory->spare, changes, memory->ram->host);

	/* One allocation is cheaper than one a page. The writes report any failure that matters. */
	if (!rc && pages - mapped >= SHORTEST_PREALLOCATION)
		fallocate(fd, 0, (off_t)(mapped * PAGE_BYTES),
			  (off_t)((pages - mapped) * PAGE_BYTES));
	if (!rc)
		rc = store_changes(memory, fd, changes, mapped);

	int trimmed = spare_end(&memory->spare, fd, pages);

	return rc ? rc : trimmed;
}

static void forget_changes(struct memory *memory)
{
	pageset_clear(&memory->ram->dirty);
	pageset_clear(&memory->freed);
}

void memory_commit(struct memory *memory)
{
	for (struct page_run run = {0}; pageset_next(&memory->ram->dirty, &run);)
		pageset_add(&memory->sealed, run.first, run.count);
	forget_changes(memory);
}

void memory_mark_differences(struct memory *memory, const struct content *target)
{
	for (uint64_t page = 0, count; page < memory_map_of(memory)->pages; page += count) {
		bool same;

		count = content_compare(&memory->view->content, target, SPACE_MEMORY, page, &same);
		if (!same)
			pageset_add(&memory->ram->dirty, page, count);
	}
}

static int revert_extent(struct memory *memory, const struct extent *extent)
{
	if (extent->count >= SHORTEST_REMAP &&
	    !memory_map_extent(memory, extent, extent_end(extent)))
		return 0;
	for (uint64_t page = extent->first; page < extent_end(extent); page++) {
		const uint8_t *wanted = stored_page(memory, extent, page);

		if (!wanted)
			return -errno;
		/* A page that is right already stays shared. */
		if (!memcmp(page_at(memory, page), wanted, PAGE_BYTES))
			continue;
		memcpy(page_at(memory, page), wanted, PAGE_BYTES);
		/* It may be code, which some CPUs fetch without looking in the data cache. */
		__builtin___clear_cache((char *)page_at(memory, page),
					(char *)page_at(memory, page + 1));
	}
	return 0;
}

int memory_revert(struct memory *memory)
{
	for (struct page_run run = {0}; pageset_next(&memory->freed, &run);)
		pageset_add(&memory->ram->dirty, run.first, run.count);
	for (struct page_run run = {0}; pageset_next(&memory->ram->dirty, &run);) {
		for (uint64_t page = run.first, end = page + run.count; page < end;) {
			struct extent part = extents_at(memory_map_of(memory), page, end);
			int rc = revert_extent(memory, &part);

			if (rc)
				return rc;
			page += part.count;
		}
	}
	forget_changes(memory);
	return 0;
}
