/* Time is asserted only as a lower bound, or with rates so low that nothing refills in a test. */
#include <linux/virtio_blk.h>
#include <sys/mman.h>

#include "devices/blk.h"
#include "tests/unit/virtio_driver.h"

#define BURST_NS (100 * NS_PER_MS)
#define TRICKLE 1

static struct rig rig;
static struct disk disk;
static uint64_t headers;
static unsigned queued, returned, alarms;

static struct disk_span locate(struct disk *self, uint64_t offset, uint64_t len)
{
	(void)self;
	return (struct disk_span){-1, offset, len};
}

static void ignore_change(struct disk *self, uint64_t offset, uint64_t len)
{
	assert_true(range_fits(offset, len, self->size));
}

static void count_alarm(void *count)
{
	++*(unsigned *)count;
}

static void create(void)
{
	struct err err;

	virtio_destroy(rig.dev);
	assert_int_equal(virtio_blk_create(&rig.dev, &rig.env, &disk, "root", &err), 0);
	virtio_blk_on_throttle(rig.dev, count_alarm, &alarms);
}

static int set_up(void **state)
{
	static const struct disk_ops ops = {locate, ignore_change, ignore_change};

	(void)state;
	disk = (struct disk){&ops, MIB, 512, memfd_create("disk", MFD_CLOEXEC), true};
	queued = returned = alarms = 0;
	rig_open(&rig, 4);
	create();
	rig_start(&rig, 0);
	headers = guest_alloc(&rig, RING_MAX_SIZE * 32ULL);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	rig_close(&rig);
	fd_close(&disk.write_fd);
	return 0;
}

static void queue(unsigned count, uint32_t type, uint32_t len)
{
	const struct virtio_blk_outhdr header = {.type = type};

	for (; count; count--) {
		uint64_t at = headers + 32ULL * queued++;
		const struct buffer chain[] = {{at, sizeof(header), false},
					       {RIG_HIGH_START, len, type == VIRTIO_BLK_T_IN},
					       {at + sizeof(header), 1, true}};

		guest_write(&rig, at, &header, sizeof(header));
		ring_add(&rig, 0, chain, ARRAY_LEN(chain));
	}
	ring_kick(&rig, 0);
}

static unsigned count_returned(void)
{
	for (struct used used; ring_take(&rig, 0, &used);)
		returned++;
	return returned;
}

static unsigned settle(void)
{
	rig_settle(&rig);
	return count_returned();
}

static void await_all(void)
{
	uint64_t deadline = monotonic_ns() + 60 * NS_PER_S;

	while (count_returned() < queued)
		assert_true(loop_run_once(rig.env.loop, deadline) >= 0);
}

static void with_no_rate_bytes_are_counted_and_nothing_waits(void **state)
{
	(void)state;
	queue(3, VIRTIO_BLK_T_IN, 64 * KIB);
	queue(2, VIRTIO_BLK_T_OUT, 512);
	queue(1, VIRTIO_BLK_T_OUT, 2 * MIB); /* beyond the disk */
	queue(1, VIRTIO_BLK_T_FLUSH, 0);
	assert_int_equal(settle(), queued);

	struct blk_counters counters = virtio_blk_counters(rig.dev);

	assert_int_equal(counters.read_bytes, 192 * KIB);
	assert_int_equal(counters.written_bytes, 1024);
	assert_int_equal(counters.throttled, 0);
}

/* The burst and the last request are all that may come early. */
static void assert_paced(uint64_t rate, uint64_t cost)
{
	uint64_t began = monotonic_ns();

	virtio_blk_set_rate(rig.dev, rate);
	await_all();
	assert_true(monotonic_ns() - began >= (queued - 1) * cost * NS_PER_S / rate - BURST_NS);
}

static void reads_and_writes_share_the_rate(void **state)
{
	(void)state;
	queue(16, VIRTIO_BLK_T_IN, 64 * KIB);
	queue(16, VIRTIO_BLK_T_OUT, 64 * KIB);
	assert_paced(8 * MIB, 64 * KIB);
}

static void small_requests_and_flushes_cost_a_page(void **state)
{
	(void)state;
	queue(32, VIRTIO_BLK_T_IN, 512);
	queue(32, VIRTIO_BLK_T_FLUSH, 0);
	assert_paced(MIB, 4 * KIB);
}

static void a_new_rate_applies_to_what_already_waits(void **state)
{
	(void)state;
	for (unsigned spell = 1; spell <= 2; spell++) {
		unsigned before = returned;

		virtio_blk_set_rate(rig.dev, TRICKLE);
		queue(4, VIRTIO_BLK_T_IN, 4 * KIB);
		assert_int_equal(settle(), before + 1);
		fd_signal(rig.env.kick_fd);
		assert_int_equal(settle(), before + 1);
		virtio_blk_set_rate(rig.dev, spell == 1 ? 0 : GIB);
		await_all();
		assert_int_equal(alarms, spell);
		assert_int_equal(virtio_blk_counters(rig.dev).throttled, spell);
	}
}

static void held_requests_do_not_delay_a_checkpoint_and_survive_it(void **state)
{
	struct checkpoint saved;

	(void)state;
	virtio_blk_set_rate(rig.dev, TRICKLE);
	queue(8, VIRTIO_BLK_T_OUT, 4 * KIB);
	assert_int_equal(settle(), 1);
	assert_true(virtio_drained(rig.dev));
	rig_save(&rig, &saved);
	create();
	rig_load(&rig, &saved);
	virtio_resume(rig.dev);
	assert_int_equal(settle(), queued);
	checkpoint_free(&saved);
}

static void a_reset_does_not_clear_the_debt(void **state)
{
	(void)state;
	virtio_blk_set_rate(rig.dev, TRICKLE);
	queue(2, VIRTIO_BLK_T_IN, 4 * KIB);
	assert_int_equal(settle(), 1);
	rig_start(&rig, 0);
	queue(1, VIRTIO_BLK_T_IN, 4 * KIB);
	assert_int_equal(settle(), 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(with_no_rate_bytes_are_counted_and_nothing_waits),
		TEST(reads_and_writes_share_the_rate),
		TEST(small_requests_and_flushes_cost_a_page),
		TEST(a_new_rate_applies_to_what_already_waits),
		TEST(held_requests_do_not_delay_a_checkpoint_and_survive_it),
		TEST(a_reset_does_not_clear_the_debt),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
