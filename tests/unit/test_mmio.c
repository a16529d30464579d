/* The transport and the lifecycle that all virtio devices share. */
#include <stdlib.h>
#include <sys/mman.h>

#include "devices/balloon.h"
#include "devices/blk.h"
#include "devices/net.h"
#include "devices/rng.h"
#include "devices/vsock.h"
#include "tests/unit/virtio_driver.h"

enum kind {
	RNG,
	BLK,
	NET,
	BALLOON,
	VSOCK,
	KINDS
};

static struct rig rig;
static const struct buffer request = {1 * MIB, 32, true};

static struct disk_span all_zeros(struct disk *disk, uint64_t offset, uint64_t len)
{
	(void)disk;
	return (struct disk_span){-1, offset, len};
}

static void keep_pages(void *context, struct page_run pages)
{
	assert_true(
		range_fits(pages.first, pages.count, ((struct ram *)context)->size / PAGE_BYTES));
}

static void create(enum kind kind)
{
	static const struct disk_ops ops = {.locate = all_zeros};
	static struct disk disk = {&ops, MIB, 512, -1, false};
	struct err err;

	virtio_destroy(rig.dev);
	rig.dev = NULL;
	rig.driver = (struct driver){.next_free = PAGE_BYTES};
	if (kind == RNG)
		assert_int_equal(virtio_rng_create(&rig.dev, &rig.env, &err), 0);
	if (kind == BLK)
		assert_int_equal(virtio_blk_create(&rig.dev, &rig.env, &disk, "", &err), 0);
	if (kind == NET)
		assert_int_equal(virtio_net_create(&rig.dev, &rig.env, (uint8_t[6]){2}, NULL, &err),
				 0);
	if (kind == BALLOON)
		assert_int_equal(
			virtio_balloon_create(&rig.dev, &rig.env, keep_pages, &rig.ram, &err), 0);
	if (kind == VSOCK)
		assert_int_equal(virtio_vsock_create(&rig.dev, &rig.env, NULL, NULL, &err), 0);
}

static int set_up(void **state)
{
	(void)state;
	rig_open(&rig, 8);
	create(RNG);
	virtio_resume(rig.dev);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	rig_close(&rig);
	return 0;
}

static uint32_t status_after(uint32_t written)
{
	mmio_write(&rig, VIRTIO_MMIO_STATUS, written);
	return mmio_read(&rig, VIRTIO_MMIO_STATUS);
}

static void assert_state_survives_a_load(void)
{
	SCOPED_BUF first = {0};
	SCOPED_BUF second = {0};
	struct err err;

	virtio_pause(rig.dev);
	virtio_save(rig.dev, &first);
	if (virtio_load(rig.dev, buf_slice(&first), &err))
		fail_msg("%s", err.text);
	virtio_save(rig.dev, &second);
	assert_int_equal(first.len, second.len);
	assert_memory_equal(first.data, second.data, first.len);
	virtio_resume(rig.dev);
}

static void sweep_registers(uint32_t queue, uint64_t value)
{
	for (unsigned width = 1; width <= 8; width++) {
		for (uint64_t offset = 0; offset + width <= VIRTIO_MMIO_BYTES; offset++) {
			mmio_write(&rig, VIRTIO_MMIO_QUEUE_SEL, queue);
			mmio_access(&rig, (struct bus_access){offset, width, true, value});
			mmio_access(&rig, (struct bus_access){offset, width, false, 0});
		}
	}
	rig_settle(&rig);
	assert_state_survives_a_load();
}

static void every_offset_width_and_queue_number_is_harmless(void **state)
{
	const uint32_t queues[] = {0, 2, 3, 0x10000, 0x80000000, UINT32_MAX};
	const uint64_t values[] = {0, 1, STATUS_LIVE, 0x80000000, UINT64_MAX};

	(void)state;
	rig_skip_dirty_checks(&rig);
	for (enum kind kind = 0; kind < KINDS; kind++) {
		create(kind);
		for (size_t i = 0; i < ARRAY_LEN(queues) * ARRAY_LEN(values); i++) {
			uint32_t queue = queues[i / ARRAY_LEN(values)];
			uint64_t value = values[i % ARRAY_LEN(values)];

			rig_negotiate(&rig, 0);
			sweep_registers(queue, value);
			rig_start(&rig, 0);
			sweep_registers(queue, value);
			mmio_write(&rig, VIRTIO_MMIO_QUEUE_SEL, queue);
			assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_QUEUE_NUM_MAX) != 0,
					 queue < rig.dev->ops->queue_count);
		}
		assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_MAGIC_VALUE), load_le32("virt"));
		assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_VERSION), 2);
	}
}

static void status_advances_in_order_and_clears_only_by_reset(void **state)
{
	(void)state;
	assert_int_equal(status_after(VIRTIO_CONFIG_S_DRIVER_OK), 0);
	assert_int_equal(status_after(STATUS_LIVE), 0);
	assert_int_equal(status_after(VIRTIO_CONFIG_S_NEEDS_RESET), 0);
	assert_int_equal(status_after(0x101), 0);
	assert_int_equal(status_after(STATUS_FEATURES), STATUS_FEATURES);
	assert_int_equal(status_after(STATUS_FEATURES | VIRTIO_CONFIG_S_DRIVER_OK),
			 STATUS_FEATURES);
	rig_start(&rig, 0);
	assert_int_equal(status_after(STATUS_QUEUES), STATUS_LIVE);
	assert_int_equal(status_after(0x100), STATUS_LIVE);
	ring_offer(&rig, 0, UINT16_MAX);
	ring_kick(&rig, 0);
	rig_settle(&rig);
	assert_int_equal(status_after(STATUS_LIVE), STATUS_LIVE | VIRTIO_CONFIG_S_NEEDS_RESET);
	assert_int_equal(status_after(0), 0);
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_QUEUE_READY), 0);
}

static void legacy_drivers_and_unoffered_features_are_refused(void **state)
{
	(void)state;
	rig_negotiate(&rig, VIRTIO_FEATURE(VIRTIO_F_VERSION_1));
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_STATUS), STATUS_FEATURES);
	mmio_write(&rig, VIRTIO_MMIO_DRIVER_FEATURES, 1 | 1 << (VIRTIO_F_RING_PACKED - 32));
	assert_int_equal(status_after(STATUS_QUEUES), STATUS_FEATURES);
	mmio_write(&rig, VIRTIO_MMIO_DRIVER_FEATURES, 1);
	assert_int_equal(status_after(STATUS_QUEUES), STATUS_QUEUES);
}

static void writes_outside_their_window_are_ignored(void **state)
{
	SCOPED_BUF before = {0};
	SCOPED_BUF after = {0};

	(void)state;
	status_after(STATUS_FEATURES);
	mmio_write(&rig, VIRTIO_MMIO_QUEUE_READY, 1);
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_QUEUE_READY), 0);

	rig_start(&rig, 0);
	virtio_save(rig.dev, &before);
	mmio_write(&rig, VIRTIO_MMIO_DRIVER_FEATURES, 0);
	mmio_write(&rig, VIRTIO_MMIO_QUEUE_READY, 0);
	mmio_write(&rig, VIRTIO_MMIO_QUEUE_NUM, 2);
	for (unsigned at = VIRTIO_MMIO_QUEUE_DESC_LOW; at <= VIRTIO_MMIO_QUEUE_USED_HIGH; at += 4)
		mmio_write(&rig, at, 64);
	virtio_save(rig.dev, &after);
	assert_memory_equal(before.data, after.data, before.len);
	assert_int_equal(ring_exchange(&rig, 0, &request, 1), request.len);
}

static void a_bad_queue_fails_activation(void **state)
{
	const uint32_t writes[][2] = {
		{VIRTIO_MMIO_QUEUE_NUM, 0},
		{VIRTIO_MMIO_QUEUE_NUM, 3},
		{VIRTIO_MMIO_QUEUE_NUM, 32},
		{VIRTIO_MMIO_QUEUE_NUM, 0x10010},
		{VIRTIO_MMIO_QUEUE_DESC_LOW, 8},
		{VIRTIO_MMIO_QUEUE_DESC_LOW, RIG_LOW_BYTES - 16 * 16 + 16},
		{VIRTIO_MMIO_QUEUE_DESC_HIGH, UINT32_MAX},
		{VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1},
		{VIRTIO_MMIO_QUEUE_AVAIL_LOW, RIG_LOW_BYTES - (4 + 2 * 16)},
		{VIRTIO_MMIO_QUEUE_USED_LOW, 2},
		{VIRTIO_MMIO_QUEUE_USED_LOW, RIG_LOW_BYTES - (4 + 8 * 16)},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(writes); i++) {
		rig_negotiate(&rig, 0);
		rig_set_up_queue(&rig, 0);
		mmio_write(&rig, VIRTIO_MMIO_QUEUE_READY, 0);
		mmio_write(&rig, writes[i][0], writes[i][1]);
		mmio_write(&rig, VIRTIO_MMIO_QUEUE_READY, 1);
		assert_int_equal(status_after(STATUS_LIVE),
				 STATUS_LIVE | VIRTIO_CONFIG_S_NEEDS_RESET);
		rig_settle(&rig);
		assert_state_survives_a_load();
	}
}

static void only_a_live_device_serves_its_queue(void **state)
{
	struct used used;

	(void)state;
	rig_negotiate(&rig, 0);
	rig_set_up_queue(&rig, 0);
	ring_add(&rig, 0, &request, 1);
	ring_kick(&rig, 0);
	rig_settle(&rig);
	assert_false(ring_take(&rig, 0, &used));
	status_after(STATUS_LIVE);
	rig_settle(&rig);
	assert_true(ring_take(&rig, 0, &used));

	const uint32_t endings[] = {STATUS_LIVE | VIRTIO_CONFIG_S_FAILED, 0};

	for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
		rig_start(&rig, 0);
		ring_add(&rig, 0, &request, 1);
		ring_kick(&rig, 0);
		status_after(endings[i]);
		rig_settle(&rig);
		assert_false(ring_take(&rig, 0, &used));
	}
}

static void kicks_and_acknowledgements_do_not_wait_for_the_lock(void **state)
{
	struct bus_access notify = {VIRTIO_NOTIFY_OFFSET, 4, true, UINT32_MAX};
	struct bus_access status = {VIRTIO_MMIO_INTERRUPT_STATUS, 4, false, 0};
	struct bus_access ack = {VIRTIO_MMIO_INTERRUPT_ACK, 4, true, VIRTIO_MMIO_INT_VRING};

	(void)state;
	rig_start(&rig, 0);
	ring_add(&rig, 0, &request, 1);
	virtio_mmio_handle(rig.dev, &notify);
	rig_settle(&rig);
	virtio_mmio_handle(rig.dev, &status);
	assert_int_equal(status.value, VIRTIO_MMIO_INT_VRING);
	virtio_mmio_handle(rig.dev, &ack);
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

static void a_request_queued_but_not_kicked_completes_after_a_restore(void **state)
{
	struct checkpoint saved;
	struct used used;

	(void)state;
	rig_start(&rig, 0);
	ring_exchange(&rig, 0, &request, 1);
	mmio_write(&rig, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	ring_add(&rig, 0, &request, 1);
	rig_save(&rig, &saved);
	for (int fresh = 0; fresh < 2; fresh++) {
		if (fresh)
			create(RNG);
		rig_load(&rig, &saved);
		assert_false(ring_take(&rig, 0, &used));
		virtio_resume(rig.dev);
		assert_true(ring_take(&rig, 0, &used));
		assert_true(rig_interrupted(&rig));
		assert_false(ring_take(&rig, 0, &used));
		assert_int_equal(ring_exchange(&rig, 0, &request, 1), request.len);
	}
	checkpoint_free(&saved);
}

static void a_kick_before_resume_is_not_lost(void **state)
{
	struct checkpoint saved;
	struct used used;

	(void)state;
	rig_start(&rig, 0);
	rig_save(&rig, &saved);
	rig_load(&rig, &saved);
	ring_add(&rig, 0, &request, 1);
	ring_kick(&rig, 0);
	rig_settle(&rig);
	assert_false(ring_take(&rig, 0, &used));
	virtio_resume(rig.dev);
	assert_true(ring_take(&rig, 0, &used));
	checkpoint_free(&saved);
}

static void an_unacknowledged_interrupt_is_raised_again(void **state)
{
	struct checkpoint saved;

	(void)state;
	rig_start(&rig, 0);
	ring_exchange(&rig, 0, &request, 1);
	rig_save(&rig, &saved);
	create(RNG);
	rig_load(&rig, &saved);
	virtio_resume(rig.dev);
	assert_true(rig_interrupted(&rig));
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
	checkpoint_free(&saved);
}

static void restoring_an_idle_device_touches_no_ram_and_raises_nothing(void **state)
{
	(void)state;
	for (enum kind kind = 0; kind < KINDS; kind++) {
		struct checkpoint saved;
		struct err err;

		create(kind);
		rig_start(&rig, 0);
		if (kind == NET)
			ring_add(&rig, 0, &request, 1);
		rig_save(&rig, &saved);
		assert_int_equal(mprotect(rig.ram.host, rig.ram.size, PROT_NONE), 0);
		create(kind);
		assert_int_equal(virtio_load(rig.dev, buf_slice(&saved.state), &err), 0);
		virtio_resume(rig.dev);
		assert_int_equal(loop_run_once(rig.env.loop, 1), -ETIMEDOUT);
		assert_int_equal(mprotect(rig.ram.host, rig.ram.size, PROT_READ | PROT_WRITE), 0);
		assert_false(rig_interrupted(&rig));
		checkpoint_free(&saved);
	}
}

/* Returns whether `damaged` was refused. Either way, the device must be sound afterwards. */
static bool refuses(struct slice damaged, const struct buf *good)
{
	SCOPED_BUF now = {0};
	struct err err;

	virtio_pause(rig.dev);
	assert_int_equal(virtio_load(rig.dev, buf_slice(good), &err), 0);
	if (!virtio_load(rig.dev, damaged, &err)) {
		virtio_resume(rig.dev);
		fd_signal(rig.env.kick_fd);
		rig_settle(&rig);
		return false;
	}
	assert_non_null(strstr(err.text, "cannot restore the "));
	virtio_save(rig.dev, &now);
	assert_int_equal(now.len, good->len);
	return true;
}

static void damaged_state_is_refused_or_harmless(void **state)
{
	(void)state;
	rig_skip_dirty_checks(&rig);
	for (enum kind kind = 0; kind < KINDS; kind++) {
		SCOPED_BUF good = {0};
		SCOPED_BUF damaged = {0};
		size_t refused = 0;

		create(kind);
		rig_start(&rig, 0);
		virtio_save(rig.dev, &good);
		buf_append(&damaged, good.data, good.len);
		for (size_t len = 0; len < good.len; len++)
			assert_true(refuses((struct slice){good.data, len}, &good));
		for (size_t bit = 0; bit < 8 * good.len; bit++) {
			damaged.data[bit / 8] ^= 1 << bit % 8;
			refused += refuses(buf_slice(&damaged), &good);
			damaged.data[bit / 8] ^= 1 << bit % 8;
		}
		assert_true(refused > 4 * good.len);
	}
}

/* The state of a live entropy device, spelled out: this is what stored snapshots hold. */
static int load_first_format(uint64_t version, uint64_t features, uint64_t used, struct err *err)
{
	const uint64_t registers[] = {version, 4, STATUS_LIVE, features, 0, 0, 0, 0, 0};
	const uint64_t queue[] = {16, 0x1000, 0x2000, used, 1, 0};
	SCOPED_BUF out = {0};

	for (size_t i = 0; i < ARRAY_LEN(registers); i++)
		put_u64(&out, i + 1, registers[i]);

	size_t record = put_begin(&out, 10);

	for (size_t i = 0; i < ARRAY_LEN(queue); i++)
		put_u64(&out, i + 1, queue[i]);
	put_end(&out, record);
	put_bytes(&out, 12, "", 0);
	put_u64(&out, 999, 1);
	virtio_pause(rig.dev);
	return virtio_load(rig.dev, buf_slice(&out), err);
}

static void the_first_format_loads_and_is_checked(void **state)
{
	const uint64_t modern = VIRTIO_FEATURE(VIRTIO_F_VERSION_1);
	struct err err;

	(void)state;
	assert_int_equal(load_first_format(2, modern, 0x3000, &err), -ENOTSUP);
	assert_non_null(strstr(err.text, "later release"));
	assert_int_equal(load_first_format(1, modern | 1, 0x3000, &err), -ENOTSUP);
	assert_int_equal(load_first_format(1, modern, RIG_LOW_BYTES - 4, &err), -EINVAL);
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_STATUS), 0);
	assert_int_equal(load_first_format(1, modern, 0x3000, &err), 0);
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_STATUS), STATUS_LIVE);
	create(BLK);
	assert_int_equal(load_first_format(1, modern, 0x3000, &err), -EINVAL);
	assert_non_null(strstr(err.text, "another kind"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_offset_width_and_queue_number_is_harmless),
		TEST(status_advances_in_order_and_clears_only_by_reset),
		TEST(legacy_drivers_and_unoffered_features_are_refused),
		TEST(writes_outside_their_window_are_ignored),
		TEST(a_bad_queue_fails_activation),
		TEST(only_a_live_device_serves_its_queue),
		TEST(kicks_and_acknowledgements_do_not_wait_for_the_lock),
		TEST(a_request_queued_but_not_kicked_completes_after_a_restore),
		TEST(a_kick_before_resume_is_not_lost),
		TEST(an_unacknowledged_interrupt_is_raised_again),
		TEST(restoring_an_idle_device_touches_no_ram_and_raises_nothing),
		TEST(damaged_state_is_refused_or_harmless),
		TEST(the_first_format_loads_and_is_checked),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
