#include "tools/remote/pieces.h"

#include <stdlib.h>

#include "snapshot/layer.h"
#include "vmm/base/fd.h"

void mask_add(struct page_mask *mask, unsigned first, unsigned count)
{
	for (unsigned end = first + count, step; first < end; first += step) {
		step = (unsigned)min_u64(64 - first % 64, end - first);
		mask->word[first / 64] |= UINT64_MAX >> (64 - step) << first % 64;
	}
}

unsigned mask_count(const struct page_mask *mask)
{
	unsigned count = 0;

	for (size_t i = 0; i < ARRAY_LEN(mask->word); i++)
		count += (unsigned)__builtin_popcountll(mask->word[i]);
	return count;
}

bool mask_covers(const struct page_mask *mask, const struct page_mask *other)
{
	for (size_t i = 0; i < ARRAY_LEN(mask->word); i++)
		if (other->word[i] & ~mask->word[i])
			return false;
	return true;
}

static bool mask_has(const struct page_mask *mask, unsigned page)
{
	return mask->word[page / 64] >> page % 64 & 1;
}

unsigned mask_span(const struct page_mask *mask, unsigned first, unsigned most, bool *is_in)
{
	unsigned count = 1;

	*is_in = mask_has(mask, first);
	while (count < most && mask_has(mask, first + count) == *is_in)
		count++;
	return count;
}

bool overlap_next(struct overlap *overlap)
{
	uint32_t page = extent_end(&overlap->a);

	if (page >= overlap->map_a->pages || overlap->map_a->failed || overlap->map_b->failed)
		return false;
	overlap->a = extents_at(overlap->map_a, page, UINT32_MAX);
	overlap->b = extents_at(overlap->map_b, page, extent_end(&overlap->a));
	overlap->a.count = overlap->b.count;
	return true;
}

static int compare_by_place(const void *a, const void *b)
{
	const struct extent *left = a, *right = b;

	if (left->layer != right->layer)
		return left->layer < right->layer ? -1 : 1;
	return (left->file_page > right->file_page) - (left->file_page < right->file_page);
}

/* Does nothing if it reaches that far already. */
static void extend_to(struct extent_map *map, uint64_t end, uint32_t layer)
{
	if (end > map->pages)
		extents_append(map, end - map->pages, layer, map->pages);
}

int find_live_pages(const struct content *content, struct extent_map *live)
{
	SCOPED_BUF all = {0};

	for (int space = 0; space < SPACE_COUNT; space++)
		for (size_t i = 0; i < content->map[space].count; i++)
			if (extent_has_data(&content->map[space].extent[i]))
				buf_append(&all, &content->map[space].extent[i],
					   sizeof(struct extent));

	struct extent *used = (struct extent *)all.data;
	size_t count = all.len / sizeof(*used);
	bool failed = all.failed;

	if (count)
		qsort(used, count, sizeof(*used), compare_by_place);
	for (size_t i = 0; i < count; i++) {
		extend_to(&live[used[i].layer], used[i].file_page, EXTENT_UNKNOWN);
		extend_to(&live[used[i].layer], used[i].file_page + used[i].count, 0);
	}
	for (size_t i = 0; i < content->layer_count; i++) {
		extend_to(&live[i], content->layer[i].pages, EXTENT_UNKNOWN);
		failed |= live[i].failed;
	}
	return failed ? -ENOMEM : 0;
}

void free_maps(struct extent_map *maps, size_t count)
{
	for (size_t i = 0; i < count; i++)
		extents_free(&maps[i]);
}

int places_init(struct places *places, const struct extent_map *maps, size_t map_count,
		uint32_t chunk_count)
{
	size_t *start = calloc((size_t)chunk_count + 1, sizeof(*start));

	*places = (struct places){NULL, start};
	if (!start)
		return -ENOMEM;
	for (size_t file = 0; file < map_count; file++)
		for (size_t i = 0; i < maps[file].count; i++)
			if (extent_has_data(&maps[file].extent[i]))
				start[maps[file].extent[i].layer]++;
	for (uint32_t chunk = 0; chunk < chunk_count; chunk++)
		start[chunk + 1] += start[chunk];
	if (!(places->place = calloc(start[chunk_count] + 1, sizeof(struct place))))
		return -ENOMEM;
	/* Each chunk's are filled from the end, which leaves its start where it belongs. */
	for (uint32_t file = 0; file < map_count; file++) {
		for (size_t i = 0; i < maps[file].count; i++) {
			const struct extent *part = &maps[file].extent[i];

			if (extent_has_data(part))
				places->place[--start[part->layer]] =
					(struct place){file, part->first, (uint16_t)part->file_page,
						       (uint16_t)part->count};
		}
	}
	return 0;
}

void places_free(struct places *places)
{
	free(places->place);
	free(places->start);
	*places = (struct places){0};
}

int places_read(const struct places *places, uint32_t chunk, const int *fds, uint8_t *pages,
		struct page_mask *got)
{
	for (size_t i = places->start[chunk]; i < places->start[chunk + 1]; i++) {
		const struct place *place = &places->place[i];
		struct page_mask here = {0};

		mask_add(&here, place->chunk_page, place->count);
		if (fds[place->file] < 0 || mask_covers(got, &here))
			continue;

		int rc = fd_pread_all(fds[place->file], pages + place->chunk_page * PAGE_BYTES,
				      place->count * PAGE_BYTES, place->file_page * PAGE_BYTES);

		if (rc)
			return rc;
		mask_add(got, place->chunk_page, place->count);
	}
	return 0;
}

static int write_place(const struct place *place, int fd, const uint8_t *pages,
		       const struct page_mask *mask)
{
	int rc = 0;

	for (unsigned done = 0, count; !rc && done < place->count; done += count) {
		unsigned page = place->chunk_page + done;
		bool is_in;

		count = mask_span(mask, page, place->count - done, &is_in);
		if (is_in)
			rc = layer_write(fd, place->file_page + done, pages + page * PAGE_BYTES,
					 count);
	}
	return rc;
}

int places_write(const struct places *places, uint32_t chunk, const int *fds, const uint8_t *pages,
		 const struct page_mask *mask)
{
	int rc = 0;

	for (size_t i = places->start[chunk]; !rc && i < places->start[chunk + 1]; i++)
		if (fds[places->place[i].file] >= 0)
			rc = write_place(&places->place[i], fds[places->place[i].file], pages,
					 mask);
	return rc;
}
