/* Loading RAM from any sound map: each page must get the bytes that the map names. */
#include <fcntl.h>
#include <sys/mman.h>

#include "snapshot/restore.h"
#include "tests/fuzz/fuzz.h"

#define PAGES (MIB / PAGE_BYTES)
#define LAYERS 3
#define STEP_EXTENT                                                                                \
	1 /* u8 pages, u8 layer, u8 distance from its place in RAM to that in the file */

static uint64_t stamp(uint64_t layer_id, uint64_t file_page)
{
	return layer_id << 32 | file_page;
}

static int open_layer(uint64_t id)
{
	static int files[LAYERS + 1];

	if (!files[id]) {
		files[id] = memfd_create("layer", MFD_CLOEXEC);
		for (uint64_t page = 0; page < 2 * PAGES; page++) {
			uint64_t words[PAGE_BYTES / 8] = {stamp(id, page)};

			check(!fd_write_all(files[id], words, sizeof(words)));
		}
	}
	return fcntl(files[id], F_DUPFD_CLOEXEC, 0);
}

static void build_view(struct view *view, struct slice input)
{
	struct content content = {0};
	struct extent_map *map = &content.map[SPACE_MEMORY];
	struct frame_fds fds = {0};

	for (struct field step; field_next(&input, &step) && map->pages < PAGES;) {
		uint64_t count = min_u64(take(&step.value, 1) % 32 + 1, PAGES - map->pages);
		struct layer layer = {take(&step.value, 1) % (LAYERS + 1), 2 * PAGES};

		if (layer.id)
			content_append(&content, SPACE_MEMORY, count, layer,
				       map->pages + take(&step.value, 1));
		else
			extents_append(map, count, EXTENT_ZERO, 0);
	}
	extents_append(map, PAGES - map->pages, EXTENT_ZERO, 0);
	for (; fds.count < content.layer_count; fds.count++)
		fds.fd[fds.count] = open_layer(content.layer[fds.count].id);
	check(content_is_sound(&content) && !view_switch(view, &content, &fds));
}

void fuzz_one(struct slice input)
{
	struct working_set expected = {0};
	struct view view = {0};
	struct memory memory;
	struct ram ram;
	struct err err;

	build_view(&view, input);
	check(!ram_init(&ram, &(struct ram_layout){1, {{{0}, MIB}}}, &err));
	page_list_append(&expected.written, (struct page_run){input.len % PAGES, 1});
	check(!memory_init(&memory, &ram, &view) && !restore_memory(&memory, &expected));
	working_set_free(&expected);
	for (uint64_t page = 0; page < PAGES; page++) {
		struct extent at = extents_at(&view.content.map[SPACE_MEMORY], page, page + 1);

		check(load_le64(ram.host + page * PAGE_BYTES) ==
		      (extent_has_data(&at) ? stamp(view.content.layer[at.layer].id, at.file_page)
					    : 0));
	}
	memory_fini(&memory);
	ram_fini(&ram);
	view_close(&view);
}

void fuzz_seeds(void)
{
	const uint8_t extents[][3] = {{7, 1, 0}, {0, 2, 5}, {1, 0, 0}, {5, 1, 0}, {9, 3, 1}};
	struct buf seed = {0};

	for (size_t i = 0; i < ARRAY_LEN(extents); i++)
		put_bytes(&seed, STEP_EXTENT, extents[i], sizeof(extents[i]));
	seed_add(&seed);
}
