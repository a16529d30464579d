#include "snapshot/chunk.h"

#include <errno.h>
#include <stdlib.h>

#include "vmm/base/fd.h"

#define ENCODED_BYTES (CHUNK_HASH_BYTES + 4)
#define FIRST_CAPACITY 16
#define MOST_CHUNKS (1U << 28)

void chunk_table_free(struct chunk_table *table)
{
	free(table->chunk);
	free(table->slot);
	*table = (struct chunk_table){0};
}

/* The slot that has the chunk, or where it belongs. The seed foils hashes made up to collide. */
static uint32_t *slot_of(const struct chunk_table *table, const struct chunk *chunk)
{
	uint64_t mixed = table->seed + chunk->pages;

	for (size_t at = 0; at < CHUNK_HASH_BYTES; at += 4) {
		mixed = (mixed ^ load_le32(chunk->hash + at)) * (table->seed | 1);
		mixed ^= mixed >> 32;
	}
	for (;; mixed++) {
		uint32_t *slot = &table->slot[mixed & (2 * table->capacity - 1)];

		if (!*slot || !memcmp(&table->chunk[*slot - 1], chunk, sizeof(*chunk)))
			return slot;
	}
}

static bool grow(struct chunk_table *table)
{
	uint32_t capacity = table->capacity ? table->capacity * 2 : FIRST_CAPACITY;
	uint32_t *slots = capacity > MOST_CHUNKS ? NULL : calloc(capacity, 2 * sizeof(*slots));
	struct chunk *chunks = slots ? reallocarray(table->chunk, capacity, sizeof(*chunks)) : NULL;

	if (!chunks) {
		free(slots);
		table->failed = true;
		return false;
	}
	if (!table->capacity)
		random_bytes(&table->seed, sizeof(table->seed));
	free(table->slot);
	table->chunk = chunks;
	table->slot = slots;
	table->capacity = capacity;
	for (uint32_t i = 0; i < table->count; i++)
		*slot_of(table, &chunks[i]) = i + 1;
	return true;
}

uint32_t chunk_table_add(struct chunk_table *table, const struct chunk *chunk)
{
	if (table->count == table->capacity && !grow(table))
		return EXTENT_UNKNOWN;

	uint32_t *slot = slot_of(table, chunk);

	if (!*slot) {
		table->chunk[table->count] = *chunk;
		*slot = ++table->count;
	}
	return *slot - 1;
}

uint32_t chunk_table_find(const struct chunk_table *table, const struct chunk *chunk)
{
	uint32_t slot = table->count ? *slot_of(table, chunk) : 0;

	return slot ? slot - 1 : EXTENT_UNKNOWN;
}

void chunk_table_encode(const struct chunk_table *table, struct buf *out)
{
	out->failed |= table->failed;
	for (uint32_t i = 0; i < table->count; i++) {
		uint8_t bytes[ENCODED_BYTES];

		memcpy(bytes, table->chunk[i].hash, CHUNK_HASH_BYTES);
		store_le32(bytes + CHUNK_HASH_BYTES, table->chunk[i].pages);
		buf_append(out, bytes, sizeof(bytes));
	}
}

int chunk_table_decode(struct chunk_table *table, struct slice bytes)
{
	if (bytes.len % ENCODED_BYTES)
		return -EBADMSG;
	for (size_t at = 0; at < bytes.len; at += ENCODED_BYTES) {
		struct chunk chunk = {.pages = load_le32(bytes.data + at + CHUNK_HASH_BYTES)};

		memcpy(chunk.hash, bytes.data + at, CHUNK_HASH_BYTES);
		if (!chunk.pages || chunk.pages > CHUNK_MAX_PAGES ||
		    chunk_table_add(table, &chunk) != at / ENCODED_BYTES)
			return table->failed ? -ENOMEM : -EBADMSG;
	}
	return 0;
}

int chunk_map_decode(struct extent_map *map, struct slice bytes, const struct chunk_table *table,
		     uint64_t pages)
{
	int rc = extents_decode(map, bytes);

	if (!rc && map->pages != pages)
		rc = -EBADMSG;
	for (size_t i = 0; !rc && i < map->count; i++) {
		const struct extent *part = &map->extent[i];

		if (extent_has_data(part) &&
		    (part->layer >= table->count ||
		     !range_fits(part->file_page, part->count, table->chunk[part->layer].pages)))
			rc = -EBADMSG;
	}
	if (rc)
		extents_free(map);
	return rc;
}

void chunk_map_move(struct extent_map *map, const struct chunk_table *from, struct chunk_table *to)
{
	for (size_t i = 0; i < map->count; i++)
		if (extent_has_data(&map->extent[i]))
			map->extent[i].layer =
				chunk_table_add(to, &from->chunk[map->extent[i].layer]);
	map->failed |= to->failed;
}

void chunk_map_copy(struct extent_map *to, const struct extent_map *from, uint64_t first,
		    uint64_t count)
{
	uint64_t end = first + count;

	/* A map that is cut short must not pass for zeros. */
	if (from->failed || end > from->pages) {
		extents_append(to, count, EXTENT_UNKNOWN, 0);
		return;
	}
	for (uint64_t page = first; page < end;) {
		struct extent part = extents_at(from, page, end);

		extents_append(to, part.count, part.layer, part.file_page);
		page += part.count;
	}
}
