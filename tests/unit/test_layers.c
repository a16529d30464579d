/* Extents, manifests, and the memory and disk that stand on layers. */
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "snapshot/layer.h"
#include "tests/unit/snapshot_rig.h"
#include "vmm/base/fd.h"

#define MANIFEST_HEADER_BYTES 16

static void assert_extent(struct extent actual, struct extent expected)
{
	assert_memory_equal(&actual, &expected, sizeof(actual));
}

static void extents_join_only_where_they_continue(void **state)
{
	struct extent_map map = {0};

	(void)state;
	extents_append(&map, 2, 0, 10);
	extents_append(&map, 0, 1, 0);
	extents_append(&map, 3, 0, 12);
	extents_append(&map, 1, 0, 16);
	extents_append(&map, 1, 1, 17);
	extents_append(&map, 4, EXTENT_ZERO, 5);
	extents_append(&map, 4, EXTENT_ZERO, 99);
	assert_int_equal(map.count, 4);
	assert_int_equal(map.pages, 15);
	assert_extent(extents_at(&map, 1, 4), (struct extent){1, 3, 0, 11});
	assert_extent(extents_at(&map, 4, 15), (struct extent){4, 1, 0, 14});
	assert_extent(extents_at(&map, 14, UINT32_MAX), (struct extent){14, 1, EXTENT_ZERO, 0});
	extents_free(&map);
}

static void empty_cut_and_overflowing_extents_are_refused(void **state)
{
	static const uint32_t bad[][6] = {{1, 0, 0, 0, 0, 0},
					  {UINT32_MAX, EXTENT_ZERO, 0, 1, EXTENT_ZERO, 0},
					  {1, 0, 0, 2, 0, UINT32_MAX - 1}};
	struct extent_map map;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_int_equal(extents_decode(&map, (struct slice){(const uint8_t *)bad[i],
								     sizeof(bad[i])}),
				 -EBADMSG);
	assert_int_equal(extents_decode(&map, (struct slice){(const uint8_t *)bad, 11}), -EBADMSG);
}

static int apply_change(const struct content *parent, struct extent change, struct content *to)
{
	struct extent_map changes = {&change, 1, 1, change.count, false};

	content_free(to);
	return content_apply(to, SPACE_DISK, parent, &changes, (struct layer){2, 8});
}

static void a_list_of_changes_cannot_reach_outside_its_own_layer(void **state)
{
	struct content parent = {0}, to = {0};

	(void)state;
	content_append(&parent, SPACE_DISK, 8, (struct layer){1, 8}, 0);
	assert_int_equal(apply_change(&parent, (struct extent){0, 7, 0, 0}, &to), -EBADMSG);
	assert_int_equal(apply_change(&parent, (struct extent){0, 8, 0, 1}, &to), -EBADMSG);
	assert_int_equal(apply_change(&parent, (struct extent){0, 8, 1, 0}, &to), -EBADMSG);
	assert_int_equal(apply_change(&parent, (struct extent){0, 8, 0, 0}, &to), 0);
	assert_int_equal(content_find_layer(&to, 1), -1);
	content_free(&parent);
	content_free(&to);
}

static void one_layer_too_many_fails_the_content(void **state)
{
	struct content content = {0};

	(void)state;
	for (uint64_t id = 1; id <= CONTENT_MAX_LAYERS + 1; id++) {
		assert_false(content_failed(&content));
		content_append(&content, SPACE_DISK, 1, (struct layer){id, 1}, 0);
	}
	assert_true(content_failed(&content));
	content_free(&content);
}

/* Stands on the snapshot "base", with data across the seam between its RAM regions. */
static struct rig *rig_with_base(void)
{
	struct rig *rig = rig_boot();

	rig_write(rig, SPACE_MEMORY, (struct page_run){RIG_HIGH_PAGE - 600, 1200}, 1);
	rig_write(rig, SPACE_DISK, (struct page_run){10, 20}, 5000);
	assert_ok(rig_checkpoint(rig, "base"));
	return rig;
}

static void encode_sample(struct buf *bytes)
{
	struct rig *rig = rig_with_base();

	manifest_encode(&rig->chain.head, bytes);
	rig_destroy(rig);
}

static int decode(const struct buf *bytes, size_t len)
{
	SCOPED_MANIFEST manifest = {0};
	int rc = manifest_decode(&manifest, (struct slice){bytes->data, len}, &rig_err);

	assert_true(rc || content_is_sound(&manifest.content));
	return rc;
}

static void a_manifest_with_any_bit_flipped_or_cut_anywhere_is_refused(void **state)
{
	SCOPED_BUF bytes = {0};

	(void)state;
	encode_sample(&bytes);
	assert_ok(decode(&bytes, bytes.len));
	for (size_t bit = 0; bit < bytes.len * 8; bit++) {
		assert_int_equal(decode(&bytes, bit / 8), -EBADMSG);
		bytes.data[bit / 8] ^= 1 << bit % 8;
		assert_int_not_equal(decode(&bytes, bytes.len), 0);
		bytes.data[bit / 8] ^= 1 << bit % 8;
	}
	store_le32(bytes.data + 8, MANIFEST_VERSION + 1);
	assert_int_equal(decode(&bytes, bytes.len), -EPROTONOSUPPORT);
	assert_non_null(strstr(rig_err.text, "upgrade vmm"));
}

static void damage_under_a_valid_checksum_is_refused_or_harmless(void **state)
{
	SCOPED_BUF bytes = {0};

	(void)state;
	encode_sample(&bytes);

	uint8_t *body = bytes.data + MANIFEST_HEADER_BYTES;
	size_t len = bytes.len - MANIFEST_HEADER_BYTES, refused = 0;

	for (size_t bit = 0; bit < len * 8; bit++) {
		body[bit / 8] ^= 1 << bit % 8;
		store_le32(body - 4, (uint32_t)crc32_z(0, body, len));
		refused += decode(&bytes, bytes.len) == -EBADMSG;
		body[bit / 8] ^= 1 << bit % 8;
	}
	assert_in_range(refused, len, len * 8 - 1);
}

static void only_pages_that_differ_and_are_not_zeros_take_space(void **state)
{
	struct rig *first = rig_with_base();
	struct rig *rig = rig_restore("snapshots/base", &first->model);

	(void)state;
	pageset_add(&rig->ram.dirty, 0, RIG_MEMORY_PAGES);
	rig_write(rig, SPACE_MEMORY, (struct page_run){RIG_HIGH_PAGE - 1, 2}, 7000);
	rig_write(rig, SPACE_MEMORY, (struct page_run){RIG_HIGH_PAGE + 9, 5}, 0);
	rig_write(rig, SPACE_DISK, (struct page_run){RIG_DISK_PAGES - 1, 1}, 8000);
	assert_ok(rig_checkpoint(rig, "next"));
	assert_int_equal(rig->chain.head.sealed_bytes, 3 * PAGE_BYTES);
	rig_check_snapshot("next", &rig->model);
	rig_check_snapshot("base", &first->model);
	rig_destroy(first);
	rig_destroy(rig);
}

static void released_pages_read_as_zeros_and_a_rollback_brings_them_back(void **state)
{
	static struct model base;
	struct rig *rig = rig_with_base();

	(void)state;
	base = rig->model;
	rig_destroy(rig);
	rig = rig_restore("snapshots/base", &base);
	for (int round = 0; round < 2; round++) {
		rig_release(rig, SPACE_MEMORY, (struct page_run){RIG_HIGH_PAGE - 512, 1024});
		rig_release(rig, SPACE_DISK, (struct page_run){15, 30});
		rig_check(rig);
		if (round) {
			assert_ok(rig_checkpoint(rig, "freed"));
			assert_int_equal(rig->chain.head.sealed_bytes, 0);
			rig_check_snapshot("freed", &rig->model);
		}
		rig_rollback(rig, "snapshots/base", &base);
		rig_check(rig);
	}
	rig_destroy(rig);
}

static void bytes_that_a_rollback_left_in_the_top_never_show(void **state)
{
	static struct model base;
	struct rig *rig = rig_with_base();

	(void)state;
	base = rig->model;
	rig_write(rig, SPACE_DISK, (struct page_run){0, 100}, 9000);
	rig_rollback(rig, "snapshots/base", &base);
	rig_write(rig, SPACE_DISK, (struct page_run){50, 1}, 9500);
	assert_ok(rig_checkpoint(rig, "next"));
	rig_check_snapshot("next", &rig->model);
	rig_destroy(rig);
}

static void a_layer_that_still_has_a_writer_is_not_published(void **state)
{
	struct rig *rig = rig_with_base();
	int writer = dup(rig->live.disk.disk.write_fd);

	(void)state;
	rig_write(rig, SPACE_DISK, (struct page_run){0, 3}, 9000);
	assert_int_equal(rig_checkpoint(rig, "next"), -EBUSY);
	fd_close(&writer);
	assert_ok(rig_checkpoint(rig, "next"));
	rig_check_snapshot("next", &rig->model);
	rig_destroy(rig);
}

static void a_short_or_missing_layer_is_refused_on_restore(void **state)
{
	struct rig *rig = rig_with_base(), *copy;
	struct layer layer = rig->chain.head.content.layer[0];
	struct store_path path = store_id_path("layers", layer.id, "");
	SCOPED_FD fd = openat(rig_store.dir, path.text, O_WRONLY | O_CLOEXEC);

	(void)state;
	rig_destroy(rig);
	assert_int_equal(ftruncate(fd, (off_t)(layer.pages * PAGE_BYTES - 1)), 0);
	assert_int_equal(rig_try_restore(&copy, "snapshots/base"), -EBADMSG);
	layer_remove(&rig_store, layer.id);
	assert_int_equal(rig_try_restore(&copy, "snapshots/base"), -EBADMSG);
	assert_non_null(strstr(rig_err.text, path.text));
}

static void an_export_that_is_cut_or_damaged_anywhere_changes_nothing(void **state)
{
	struct rig *rig = rig_boot();

	(void)state;
	rig_write(rig, SPACE_MEMORY, (struct page_run){0, 2}, 1);
	rig_write(rig, SPACE_DISK, (struct page_run){7, 2}, 3);
	assert_ok(rig_checkpoint(rig, "base"));

	SCOPED_FD file = rig_export("base");
	size_t files = rig_count_files("layers") + rig_count_files("manifests");
	off_t size = lseek(file, 0, SEEK_END);
	uint8_t byte;

	assert_int_equal(pwrite(file, "x", 1, size), 1);
	assert_int_equal(rig_import(file, "copy"), -EBADMSG);
	assert_int_equal(ftruncate(file, size), 0);
	for (off_t at = 0; at < size; at++) {
		assert_int_equal(pread(file, &byte, 1, at), 1);
		assert_int_equal(pwrite(file, &(uint8_t){~byte}, 1, at), 1);
		/* Some bytes, such as the time in gzip's header, have no bearing on the content. */
		if (!rig_import(file, "copy")) {
			rig_check_snapshot("copy", &rig->model);
			rig_remove_snapshot("copy");
			files = rig_count_files("layers") + rig_count_files("manifests");
		}
		assert_int_equal(pwrite(file, &byte, 1, at), 1);
	}
	while (size--) {
		assert_int_equal(ftruncate(file, size), 0);
		assert_int_equal(rig_import(file, "copy"), -EBADMSG);
		assert_non_null(strstr(rig_err.text, "truncated"));
	}
	assert_int_equal(rig_count_files("layers") + rig_count_files("manifests"), files);
	assert_int_equal(rig_count_files("snapshots"), 1);
	rig_destroy(rig);
}

static void a_spare_that_faults_is_written_the_slow_way(void **state)
{
	struct rig *rig = rig_boot();
	struct extent_map changes = {0};
	uint8_t stored[PAGE_BYTES];

	(void)state;
	rig_prepare_spare(rig, 1);
	assert_ok(ftruncate(rig->spare, 0));
	memset(rig->ram.host, 7, PAGE_BYTES);
	ram_mark_dirty(&rig->ram, rig->ram.host, PAGE_BYTES);
	assert_ok(memory_seal(&rig->live.memory, rig->spare, &changes));
	assert_ok(fd_pread_all(rig->spare, stored, sizeof(stored), 0));
	assert_memory_equal(stored, rig->ram.host, sizeof(stored));
	extents_free(&changes);
	rig_destroy(rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(extents_join_only_where_they_continue),
		RIG_TEST(empty_cut_and_overflowing_extents_are_refused),
		RIG_TEST(a_list_of_changes_cannot_reach_outside_its_own_layer),
		RIG_TEST(one_layer_too_many_fails_the_content),
		RIG_TEST(a_manifest_with_any_bit_flipped_or_cut_anywhere_is_refused),
		RIG_TEST(damage_under_a_valid_checksum_is_refused_or_harmless),
		RIG_TEST(only_pages_that_differ_and_are_not_zeros_take_space),
		RIG_TEST(released_pages_read_as_zeros_and_a_rollback_brings_them_back),
		RIG_TEST(bytes_that_a_rollback_left_in_the_top_never_show),
		RIG_TEST(a_layer_that_still_has_a_writer_is_not_published),
		RIG_TEST(a_spare_that_faults_is_written_the_slow_way),
		RIG_TEST(a_short_or_missing_layer_is_refused_on_restore),
		RIG_TEST(an_export_that_is_cut_or_damaged_anywhere_changes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
