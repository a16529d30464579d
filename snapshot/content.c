#include "snapshot/content.h"

#include <errno.h>

void content_free(struct content *content)
{
	for (int space = 0; space < SPACE_COUNT; space++)
		extents_free(&content->map[space]);
	content->layer_count = 0;
}

bool content_failed(const struct content *content)
{
	return content->map[SPACE_MEMORY].failed || content->map[SPACE_DISK].failed ||
	       content->map[SPACE_ATTACHED].failed;
}

bool content_is_sound(const struct content *content)
{
	for (int space = 0; space < SPACE_COUNT; space++) {
		for (size_t i = 0; i < content->map[space].count; i++) {
			const struct extent *extent = &content->map[space].extent[i];

			if (extent->layer != EXTENT_ZERO &&
			    (extent->layer >= content->layer_count ||
			     !range_fits(extent->file_page, extent->count,
					 content->layer[extent->layer].pages)))
				return false;
		}
	}
	for (size_t i = 0; i < content->layer_count; i++)
		if (content_find_layer(content, content->layer[i].id) != (int)i)
			return false;
	return true;
}

int content_find_layer(const struct content *content, uint64_t id)
{
	for (size_t i = 0; i < content->layer_count; i++)
		if (content->layer[i].id == id)
			return (int)i;
	return -1;
}

size_t content_count_layers(const struct content *content, enum space space)
{
	const struct extent_map *map = &content->map[space];
	bool seen[CONTENT_MAX_LAYERS] = {false};
	size_t count = 0;

	for (size_t i = 0; i < map->count; i++) {
		if (extent_has_data(&map->extent[i]) && !seen[map->extent[i].layer]) {
			seen[map->extent[i].layer] = true;
			count++;
		}
	}
	return count;
}

void content_append(struct content *to, enum space space, uint64_t count, struct layer layer,
		    uint64_t file_page)
{
	int index = content_find_layer(to, layer.id);

	if (index < 0 && to->layer_count < CONTENT_MAX_LAYERS) {
		index = (int)to->layer_count++;
		to->layer[index] = layer;
	}
	to->map[space].failed |= index < 0;
	extents_append(&to->map[space], count, index < 0 ? EXTENT_ZERO : (uint32_t)index,
		       file_page);
}

static void append_extent(struct content *to, enum space space, const struct content *from,
			  const struct extent *extent)
{
	if (extent_has_data(extent))
		content_append(to, space, extent->count, from->layer[extent->layer],
			       extent->file_page);
	else
		extents_append(&to->map[space], extent->count, EXTENT_ZERO, 0);
}

void content_copy(struct content *to, enum space space, const struct content *from, uint64_t end)
{
	while (to->map[space].pages < end) {
		struct extent part = extents_at(&from->map[space], to->map[space].pages, end);

		append_extent(to, space, from, &part);
	}
}

void content_attach(struct content *to, const struct content *image)
{
	for (size_t i = 0; i < image->map[SPACE_DISK].count; i++)
		append_extent(to, SPACE_ATTACHED, image, &image->map[SPACE_DISK].extent[i]);
}

void content_clone(struct content *to, const struct content *from)
{
	for (int space = 0; space < SPACE_COUNT; space++)
		content_copy(to, space, from, from->map[space].pages);
}

int content_apply(struct content *to, enum space space, const struct content *parent,
		  const struct extent_map *changes, struct layer sealed)
{
	if (changes->pages < parent->map[space].pages)
		return -EBADMSG;
	for (size_t i = 0; i < changes->count; i++) {
		const struct extent *change = &changes->extent[i];

		if (change->layer == EXTENT_UNCHANGED)
			content_copy(to, space, parent, extent_end(change));
		else if (change->layer == EXTENT_ZERO)
			extents_append(&to->map[space], change->count, EXTENT_ZERO, 0);
		else if (!change->layer &&
			 range_fits(change->file_page, change->count, sealed.pages))
			content_append(to, space, change->count, sealed, change->file_page);
		else
			return -EBADMSG;
	}
	return to->map[space].failed ? -ENOMEM : 0;
}

static uint64_t layer_id(const struct content *content, const struct extent *extent)
{
	return extent_has_data(extent) ? content->layer[extent->layer].id : 0;
}

uint64_t content_compare(const struct content *a, const struct content *b, enum space space,
			 uint64_t page, bool *same)
{
	struct extent in_a = extents_at(&a->map[space], page, UINT32_MAX);
	struct extent in_b = extents_at(&b->map[space], page, extent_end(&in_a));

	*same = layer_id(a, &in_a) == layer_id(b, &in_b) && in_a.file_page == in_b.file_page;
	return in_b.count;
}

void content_rebase(struct content *to, const struct content *current, const struct content *before,
		    const struct content *after)
{
	for (int space = 0; space < SPACE_COUNT; space++) {
		for (uint64_t page = 0; page < current->map[space].pages;) {
			bool same;

			page += content_compare(current, before, space, page, &same);
			content_copy(to, space, same ? after : current, page);
		}
	}
}

uint64_t content_data_bytes(const struct content *content)
{
	uint64_t pages = 0;

	for (int space = 0; space < SPACE_COUNT; space++)
		pages += extents_data_pages(&content->map[space]);
	return pages * PAGE_BYTES;
}
