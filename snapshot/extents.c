#include "snapshot/extents.h"

#include <errno.h>
#include <stdlib.h>

#define ENCODED_BYTES 12

static bool reserve(struct extent_map *map, size_t capacity)
{
	struct extent *grown = reallocarray(map->extent, capacity, sizeof(*grown));

	if (!grown) {
		map->failed = true;
		return false;
	}
	map->extent = grown;
	map->capacity = capacity;
	return true;
}

void extents_append(struct extent_map *map, uint64_t count, uint32_t layer, uint64_t file_page)
{
	struct extent next = {map->pages, (uint32_t)count, layer, (uint32_t)file_page};
	struct extent *last = map->count ? &map->extent[map->count - 1] : NULL;

	if (!count)
		return;
	map->pages += next.count;
	if (!extent_has_data(&next))
		next.file_page = 0;
	if (last && last->layer == layer &&
	    (!extent_has_data(last) || (uint64_t)last->file_page + last->count == file_page))
		last->count += next.count;
	else if (map->count < map->capacity || reserve(map, map->capacity * 2 + 64))
		map->extent[map->count++] = next;
}

void extents_free(struct extent_map *map)
{
	free(map->extent);
	*map = (struct extent_map){0};
}

uint64_t extents_data_pages(const struct extent_map *map)
{
	uint64_t pages = 0;

	for (size_t i = 0; i < map->count; i++)
		pages += extent_has_data(&map->extent[i]) ? map->extent[i].count : 0;
	return pages;
}

struct extent extents_at(const struct extent_map *map, uint64_t page, uint64_t end)
{
	size_t low = 0;

	if (page >= map->pages)
		return (struct extent){(uint32_t)page, (uint32_t)(end - page), EXTENT_ZERO, 0};
	for (size_t high = map->count; high - low > 1;) {
		size_t middle = (low + high) / 2;

		if (map->extent[middle].first <= page)
			low = middle;
		else
			high = middle;
	}

	struct extent part = map->extent[low];

	part.count = (uint32_t)(min_u64(extent_end(&part), end) - page);
	if (extent_has_data(&part))
		part.file_page += (uint32_t)page - part.first;
	part.first = (uint32_t)page;
	return part;
}

void extents_encode(const struct extent_map *map, struct buf *out)
{
	uint8_t *at = buf_reserve(out, map->count * ENCODED_BYTES);

	out->failed |= map->failed;
	if (!at)
		return;
	for (size_t i = 0; i < map->count; i++, at += ENCODED_BYTES) {
		store_le32(at, map->extent[i].count);
		store_le32(at + 4, map->extent[i].layer);
		store_le32(at + 8, map->extent[i].file_page);
	}
	out->len += map->count * ENCODED_BYTES;
}

int extents_decode(struct extent_map *map, struct slice bytes)
{
	*map = (struct extent_map){0};
	if (bytes.len % ENCODED_BYTES)
		return -EBADMSG;
	if (!reserve(map, bytes.len / ENCODED_BYTES + 1))
		return -ENOMEM;
	for (size_t at = 0; at < bytes.len; at += ENCODED_BYTES) {
		uint32_t count = load_le32(bytes.data + at);
		uint32_t file_page = load_le32(bytes.data + at + 8);

		if (!count || count > UINT32_MAX - map->pages || count > UINT32_MAX - file_page) {
			extents_free(map);
			return -EBADMSG;
		}
		extents_append(map, count, load_le32(bytes.data + at + 4), file_page);
	}
	return 0;
}
