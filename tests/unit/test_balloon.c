#include <linux/virtio_balloon.h>

#include "devices/balloon.h"
#include "tests/unit/virtio_driver.h"

#define HIGH_FRAME (RIG_HIGH_START / PAGE_BYTES)
#define HIGH_PAGE (RIG_LOW_BYTES / PAGE_BYTES)
#define TARGET (VIRTIO_MMIO_CONFIG + offsetof(struct virtio_balloon_config, num_pages))
#define ACTUAL (VIRTIO_MMIO_CONFIG + offsetof(struct virtio_balloon_config, actual))

enum {
	INFLATE,
	DEFLATE,
	REPORT
};

static struct rig rig;
static struct buf released;

static void record_release(void *context, struct page_run pages)
{
	buf_append(context, &pages, sizeof(pages));
}

static int set_up(void **state)
{
	struct err err;

	(void)state;
	rig_open(&rig, 8);
	assert_int_equal(virtio_balloon_create(&rig.dev, &rig.env, record_release, &released, &err),
			 0);
	rig_start(&rig, 0);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	rig_close(&rig);
	buf_free(&released);
	return 0;
}

static void reports_release_only_whole_pages(void **state)
{
	const struct buffer blocks[] = {{RIG_HIGH_START, MIB, true},
					{RIG_HIGH_START + MIB, MIB, true},
					{MIB + 1, 3 * PAGE_BYTES, true},
					{100, PAGE_BYTES, true}};
	const struct page_run expected[] = {{HIGH_PAGE, 512}, {257, 2}};

	(void)state;
	assert_int_equal(ring_exchange(&rig, REPORT, blocks, ARRAY_LEN(blocks)), 0);
	assert_int_equal(released.len, sizeof(expected));
	assert_memory_equal(released.data, expected, sizeof(expected));
}

static void give(unsigned queue, uint32_t frame)
{
	struct buffer list = {MIB, sizeof(frame), false};

	guest_write(&rig, MIB, &frame, sizeof(frame));
	assert_int_equal(ring_exchange(&rig, queue, &list, 1), 0);
}

static void a_large_host_page_is_released_once_all_of_it_is_given(void **state)
{
	const uint32_t frames[] = {303, 400, 300, 402, 302, 401, 301};
	const struct page_run expected = {300, 4};
	struct err err;

	(void)state;
	rig_open(&rig, 8);
	rig.ram.grain = 4;
	assert_int_equal(virtio_balloon_create(&rig.dev, &rig.env, record_release, &released, &err),
			 0);
	rig_start(&rig, 0);
	for (size_t i = 0; i < ARRAY_LEN(frames); i++)
		give(INFLATE, frames[i]);
	give(DEFLATE, 400);
	give(INFLATE, 403);
	assert_int_equal(released.len, sizeof(expected));
	assert_memory_equal(released.data, &expected, sizeof(expected));
}

static void inflation_coalesces_pages_and_skips_those_outside_ram(void **state)
{
	const uint32_t frames[] = {300,
				   301,
				   302,
				   HIGH_FRAME + 9,
				   HIGH_FRAME + 8,
				   HIGH_PAGE,
				   UINT32_MAX,
				   HIGH_FRAME + 7,
				   HIGH_FRAME + 512,
				   400,
				   401};
	const struct buffer list[] = {{MIB, 6, false}, {MIB + 6, sizeof(frames) - 7, false}};
	const struct page_run expected[] = {{300, 3}, {HIGH_PAGE + 7, 3}, {400, 1}};

	(void)state;
	guest_write(&rig, MIB, frames, sizeof(frames));
	ring_exchange(&rig, DEFLATE, list, 2);
	assert_int_equal(released.len, 0);
	ring_exchange(&rig, INFLATE, list, 2);
	assert_int_equal(released.len, sizeof(expected));
	assert_memory_equal(released.data, expected, sizeof(expected));
}

static void a_queue_of_huge_lists_is_served_a_bounded_share_at_a_time(void **state)
{
	const struct ring *ring = &rig.driver.ring[INFLATE];
	struct used used;

	(void)state;
	while (ring->free_count)
		ring_add(&rig, INFLATE, &(struct buffer){RIG_HIGH_START, RIG_HIGH_BYTES, false}, 1);
	ring_kick(&rig, INFLATE);
	loop_run_once(rig.env.loop, 0);
	assert_in_range(released.len / sizeof(struct page_run), 1, 4096);
	rig_settle(&rig);
	while (ring_take(&rig, INFLATE, &used))
		continue;
	assert_int_equal(ring->free_count, ring->size);
}

static void the_guest_hears_of_a_new_target_and_cannot_change_it(void **state)
{
	uint32_t generation = mmio_read(&rig, VIRTIO_MMIO_CONFIG_GENERATION);

	(void)state;
	assert_false(rig.driver.features & VIRTIO_FEATURE(VIRTIO_BALLOON_F_DEFLATE_ON_OOM));
	virtio_balloon_set_target(rig.dev, 100);
	assert_true(rig_interrupted(&rig));
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
	assert_int_not_equal(mmio_read(&rig, VIRTIO_MMIO_CONFIG_GENERATION), generation);
	virtio_balloon_set_target(rig.dev, 100);
	assert_false(rig_interrupted(&rig));

	mmio_write(&rig, TARGET, 0);
	mmio_write(&rig, ACTUAL, 60);
	assert_int_equal(virtio_balloon_inflated(rig.dev), 60);
	mmio_write(&rig, VIRTIO_MMIO_STATUS, 0);
	assert_int_equal(mmio_read(&rig, TARGET), 100);
	assert_int_equal(virtio_balloon_inflated(rig.dev), 0);
}

static void a_target_set_after_a_load_is_announced_on_resume(void **state)
{
	struct checkpoint saved;

	(void)state;
	virtio_balloon_set_target(rig.dev, 100);
	mmio_write(&rig, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_CONFIG);
	mmio_write(&rig, ACTUAL, 60);
	rig_save(&rig, &saved);
	virtio_balloon_set_target(rig.dev, 0);
	mmio_write(&rig, ACTUAL, 0);
	rig_load(&rig, &saved);
	assert_int_equal(mmio_read(&rig, TARGET), 100);
	assert_int_equal(virtio_balloon_inflated(rig.dev), 60);

	virtio_balloon_set_target(rig.dev, 200);
	assert_false(rig_interrupted(&rig));
	virtio_resume(rig.dev);
	assert_true(rig_interrupted(&rig));
	checkpoint_free(&saved);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_large_host_page_is_released_once_all_of_it_is_given,
					  tear_down),
		TEST(reports_release_only_whole_pages),
		TEST(inflation_coalesces_pages_and_skips_those_outside_ram),
		TEST(a_queue_of_huge_lists_is_served_a_bounded_share_at_a_time),
		TEST(the_guest_hears_of_a_new_target_and_cannot_change_it),
		TEST(a_target_set_after_a_load_is_announced_on_resume),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
