/* What is known of layers' chunks stays true through compaction, and goes with the layers. */
#include <unistd.h>

#include "snapshot/compact.h"
#include "snapshot/sidecar.h"
#include "tests/unit/snapshot_rig.h"

#define LEVELS 20
#define UNPUSHED_LEVELS 3

/* Each page becomes a chunk of its own, whose hash tells where the page was. */
static struct chunk chunk_for(uint64_t layer_id, uint64_t file_page)
{
	struct chunk chunk = {.pages = 1};

	store_le64(chunk.hash, layer_id);
	store_le64(chunk.hash + 8, file_page);
	return chunk;
}

static void pretend_to_push(const struct content *content)
{
	for (size_t i = 0; i < content->layer_count; i++) {
		struct layer layer = content->layer[i];
		SCOPED_SIDECAR made = {0};

		for (uint64_t page = 0; page < layer.pages; page++) {
			struct chunk chunk = chunk_for(layer.id, page);

			extents_append(&made.map, 1, chunk_table_add(&made.chunks, &chunk), 0);
		}
		sidecar_write(&rig_store, layer.id, layer.id, &made.chunks, &made.map);
	}
}

static void add_levels(struct rig *rig, uint32_t first, uint32_t count, const char *name)
{
	for (uint32_t level = first; level < first + count; level++) {
		rig_write(rig, SPACE_MEMORY, (struct page_run){level * 4, 3}, 1 + level * 9);
		rig_write(rig, SPACE_DISK, (struct page_run){level * 2, 3}, 5 + level * 9);
		assert_ok(rig_checkpoint(rig, level + 1 == first + count ? name : NULL));
	}
}

/* Returns how many pages have moved and are still known. */
static size_t check_space(const struct content *pushed, const struct content *before,
			  const struct content *after, enum space space)
{
	size_t carried = 0;

	for (uint64_t page = 0; page < (LEVELS + UNPUSHED_LEVELS) * 4ULL; page++) {
		struct extent old = extents_at(&before->map[space], page, page + 1);
		struct extent new = extents_at(&after->map[space], page, page + 1);
		SCOPED_SIDECAR sidecar = {0};

		if (!extent_has_data(&new))
			continue;
		sidecar_read(&rig_store, after->layer[new.layer], &sidecar);

		struct extent known = extents_at(&sidecar.map, new.file_page, new.file_page + 1);
		uint64_t id = extent_has_data(&old) ? before->layer[old.layer].id : 0;
		struct chunk expected = chunk_for(id, old.file_page);

		if (content_find_layer(pushed, id) < 0) {
			assert_int_equal(known.layer, id ? EXTENT_UNKNOWN : EXTENT_ZERO);
			continue;
		}
		assert_true(extent_has_data(&known));
		assert_int_equal(known.layer, chunk_table_find(&sidecar.chunks, &expected));
		carried += after->layer[new.layer].id != id;
	}
	return carried;
}

static void test_compaction_carries_chunks_over_and_collection_removes_them(void **state)
{
	struct rig *rig = rig_boot();
	SCOPED_MANIFEST pushed = {0};
	SCOPED_MANIFEST before = {0};
	SCOPED_MANIFEST after = {0};

	(void)state;
	add_levels(rig, 0, LEVELS, "pushed");
	assert_ok(store_load(&rig_store, "snapshots/pushed", &pushed, &rig_err));
	pretend_to_push(&pushed.content);
	add_levels(rig, LEVELS, UNPUSHED_LEVELS, "last");
	assert_ok(store_load(&rig_store, "snapshots/last", &before, &rig_err));
	assert_ok(snapshot_compact(&rig_store, before.id, &rig_err));
	assert_ok(store_load(&rig_store, "snapshots/last", &after, &rig_err));
	for (int space = 0; space < SPACE_WRITABLE_COUNT; space++)
		assert_true(check_space(&pushed.content, &before.content, &after.content, space) >
			    LEVELS);

	rig_destroy(rig);
	assert_int_equal(unlinkat(rig_store.dir, "snapshots/pushed", 0), 0);
	assert_int_equal(unlinkat(rig_store.dir, "snapshots/last", 0), 0);
	rig_collect();
	assert_int_equal(rig_count_files("layers"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(test_compaction_carries_chunks_over_and_collection_removes_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
