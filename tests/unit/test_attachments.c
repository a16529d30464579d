/* Attached images in the store: read right, never copied, and kept for as long as they are used. */
#include <fcntl.h>

#include "snapshot/compact.h"
#include "tests/unit/snapshot_rig.h"
#include "vmm/base/fd.h"
#include "vmm/client/attach.h"

#define DISK_BYTES (RIG_DISK_PAGES * PAGE_BYTES)
/* More than a compaction would leave alone, were they the machine's own. */
#define IMAGE_LAYERS 20

static const uint64_t layers_of_image[] = {IMAGE_LAYERS, 1};
static uint8_t expected[ARRAY_LEN(layers_of_image)][DISK_BYTES];

static void read_disk(struct disk *disk, uint8_t *to)
{
	assert_int_equal(disk->size, DISK_BYTES);
	memset(to, 0, DISK_BYTES);
	for (uint64_t at = 0; at < DISK_BYTES;) {
		struct disk_span span = disk->ops->locate(disk, at, DISK_BYTES - at);

		assert_in_range(span.len, PAGE_BYTES, DISK_BYTES - at);
		if (span.fd >= 0)
			assert_int_equal(fd_pread_all(span.fd, to + at, span.len, span.offset), 0);
		at += span.len;
	}
}

/* Nothing but `machine` refers to the image afterwards. */
static void attach_new_image(struct manifest *machine, uint32_t index)
{
	struct rig *maker = rig_boot();

	for (uint32_t layer = 0; layer < layers_of_image[index]; layer++) {
		rig_write(maker, SPACE_DISK, (struct page_run){layer * 7 + index, 5},
			  1 + layer * 9);
		assert_ok(rig_checkpoint(maker, NULL));
	}
	read_disk(&maker->live.disk.disk, expected[index]);
	content_attach(&machine->content, &maker->chain.head.content);
	attachment_put(&machine->attachments, &(struct attachment){"data", index ? "/b" : "/a",
								   index + 1, RIG_DISK_PAGES});
	rig_destroy(maker);
}

static struct rig *boot_with_attachments(void)
{
	SCOPED_MANIFEST machine = {.id = new_id(), .tree = new_id(), .cpus = 1};
	SCOPED_BUF encoded = {0};
	struct rig *rig;

	extents_append(&machine.content.map[SPACE_MEMORY], RIG_MEMORY_PAGES, EXTENT_ZERO, 0);
	extents_append(&machine.content.map[SPACE_DISK], RIG_DISK_PAGES, EXTENT_ZERO, 0);
	for (uint32_t index = 0; index < ARRAY_LEN(expected); index++)
		attach_new_image(&machine, index);
	assert_ok(store_add(&rig_store, &machine, &encoded, &rig_err));
	assert_ok(rig_try_restore(&rig, store_id_path("manifests", machine.id, "").text));
	return rig;
}

static void check_attached(struct rig *rig)
{
	static uint8_t found[DISK_BYTES];

	assert_int_equal(rig->live.attached_count, ARRAY_LEN(expected));
	for (size_t i = 0; i < ARRAY_LEN(expected); i++) {
		assert_int_equal(rig->live.attached[i].disk.write_fd, -1);
		read_disk(&rig->live.attached[i].disk, found);
		assert_true(memcmp(found, expected[i], DISK_BYTES) == 0);
	}
	for (size_t i = 0; i < rig->live.view.content.layer_count; i++)
		assert_int_equal(fcntl(rig->live.view.fd[i], F_GETFL) & O_ACCMODE, O_RDONLY);
}

static void check_snapshot(const char *name, const struct model *model)
{
	struct rig *rig = rig_restore(store_path("snapshots", name).text, model);

	rig_check(rig);
	check_attached(rig);
	rig_destroy(rig);
}

static void test_they_stay_in_place_through_checkpoints_and_compaction(void **state)
{
	struct rig *rig = boot_with_attachments();
	SCOPED_MANIFEST first = {0};
	SCOPED_MANIFEST compacted = {0};
	bool same;

	(void)state;
	assert_ok(rig_checkpoint(rig, "first"));
	assert_int_equal(rig->chain.head.sealed_bytes, 0);
	assert_false(content_has_many_layers(&rig->chain.head.content));
	for (uint32_t i = 0; i < IMAGE_LAYERS; i++) {
		rig_write(rig, SPACE_DISK, (struct page_run){i, 1}, 1 + i);
		assert_ok(rig_checkpoint(rig, i + 1 == IMAGE_LAYERS ? "last" : NULL));
	}
	assert_true(content_has_many_layers(&rig->chain.head.content));
	assert_ok(snapshot_compact(&rig_store, rig->chain.head.id, &rig_err));
	rig_collect();

	assert_ok(store_load(&rig_store, "snapshots/first", &first, &rig_err));
	assert_ok(store_load(&rig_store, "snapshots/last", &compacted, &rig_err));
	assert_false(content_has_many_layers(&compacted.content));
	for (uint64_t page = 0; page < first.content.map[SPACE_ATTACHED].pages;) {
		page += content_compare(&first.content, &compacted.content, SPACE_ATTACHED, page,
					&same);
		assert_true(same);
	}
	assert_ok(rig_checkpoint(rig, "after"));
	check_snapshot("after", &rig->model);
	rig_rollback(rig, "snapshots/first", &(struct model){0});
	check_attached(rig);
	rig_destroy(rig);
}

static void test_an_export_carries_them(void **state)
{
	struct rig *rig = boot_with_attachments();

	(void)state;
	assert_ok(rig_checkpoint(rig, "taken"));

	SCOPED_FD file = rig_export("taken");

	rig_destroy(rig);
	rig_remove_snapshot("taken");
	rig_collect();
	assert_int_equal(rig_count_files("layers"), 0);
	assert_ok(rig_import(file, "brought"));
	check_snapshot("brought", &(struct model){0});
}

static uint32_t version_of(const struct manifest *manifest)
{
	SCOPED_BUF encoded = {0};

	manifest_encode(manifest, &encoded);
	return load_le32(encoded.data + 8);
}

static void test_only_their_manifests_are_too_new_for_version_1(void **state)
{
	struct rig *plain = rig_boot(), *attached = boot_with_attachments();

	(void)state;
	assert_int_equal(version_of(&plain->chain.head), 1);
	assert_int_equal(version_of(&attached->chain.head), 2);
	rig_destroy(plain);
	rig_destroy(attached);
}

static void test_a_list_must_fit_the_machine(void **state)
{
	struct rig *rig = boot_with_attachments();
	SCOPED_MANIFEST other = {0};
	SCOPED_HANDOVER handover = {0};
	SCOPED_BUF encoded = {0};

	(void)state;
	assert_ok(rig_checkpoint(rig, "taken"));
	assert_ok(store_load(&rig_store, "snapshots/taken", &other, &rig_err));
	attachment_put(&other.attachments, &(struct attachment){"more", "/c", 3, 1});
	assert_int_equal(chain_prepare_rollback(&rig->chain, &other, &handover, &rig_err), -EINVAL);
	manifest_encode(&other, &encoded);
	manifest_free(&other);
	assert_int_equal(manifest_decode(&other, buf_slice(&encoded), &rig_err), -EBADMSG);
	for (uint64_t count = 1; count <= MAX_ATTACHMENTS + 1; count++) {
		attachment_put(&other.attachments, &(struct attachment){"data", "/a", 1, 1});
		assert_int_equal(attachments_are_sound(buf_slice(&other.attachments), count),
				 count <= MAX_ATTACHMENTS);
	}
	rig_destroy(rig);
}

static void test_spelling_and_order_leave_no_trace(void **state)
{
	static const char *const given[] = {"host:5000/set:v1://z//y/:ro", "b:/data", NULL};
	SCOPED_BUF list = {0};
	SCOPED_BUF plain = {0};

	(void)state;
	assert_ok(attach_parse(given, &list, &rig_err));
	attachment_put(&plain, &(struct attachment){.image = "b", .path = "/data"});
	attachment_put(&plain, &(struct attachment){.image = "host:5000/set:v1", .path = "/z/y"});
	assert_true(attachments_equal(buf_slice(&list), buf_slice(&plain)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(test_they_stay_in_place_through_checkpoints_and_compaction),
		RIG_TEST(test_an_export_carries_them),
		RIG_TEST(test_only_their_manifests_are_too_new_for_version_1),
		RIG_TEST(test_a_list_must_fit_the_machine),
		cmocka_unit_test(test_spelling_and_order_leave_no_trace),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
