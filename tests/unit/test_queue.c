/* The queue walker, seen through the entropy device and directly. */
#include <stdio.h>
#include <unistd.h>

#include "devices/rng.h"
#include "tests/unit/virtio_driver.h"

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define INDIRECT VRING_DESC_F_INDIRECT
#define TABLE (1 * MIB)
#define DATA (TABLE + 64 * KIB)
#define TOP (RIG_HIGH_START + RIG_HIGH_BYTES)

static struct rig rig;
static struct rig_fixture fixture = {&rig, virtio_rng_create};
static struct ring *const ring = &rig.driver.ring[0];
static const struct buffer good = {DATA, 32, true};

static void assert_stops_until_reset(void)
{
	struct used used;

	for (int kicks = 0; kicks < 3; kicks++) {
		fd_signal(rig.env.kick_fd);
		rig_settle(&rig);
		assert_true(rig_needs_reset(&rig));
		assert_int_equal(rig_interrupted(&rig), kicks == 0);
		assert_false(ring_take(&rig, 0, &used));
	}
	assert_int_equal(mmio_read(&rig, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
	rig_start(&rig, 0);
	assert_int_equal(ring_exchange(&rig, 0, &good, 1), good.len);
	rig_start(&rig, 0);
	rig_interrupted(&rig);
}

static void a_bad_chain_stops_the_device_until_reset(void **state)
{
	static const struct {
		struct vring_desc direct[2], indirect[2];
	} chains[] = {
		{.direct = {{DATA, 8, WRITE | NEXT, 0}}},
		{.direct = {{DATA, 0, NEXT, 1}, {DATA, 0, NEXT, 0}}},
		{.direct = {{DATA, 8, WRITE | NEXT, 16}}},
		{.direct = {{DATA, 8, WRITE | NEXT, 1}, {DATA, 8, 0, 0}}},
		{.direct = {{TOP - 7, 8, WRITE, 0}}},
		{.direct = {{TOP, 1, WRITE, 0}}},
		{.direct = {{RIG_LOW_BYTES - 4, 8, WRITE, 0}}},
		{.direct = {{RIG_HIGH_START - 4, 8, WRITE, 0}}},
		{.direct = {{UINT64_MAX - 3, 8, WRITE, 0}}},
		{.direct = {{DATA, UINT32_MAX, WRITE, 0}}},
		{.direct = {{TABLE, 0, INDIRECT, 0}}},
		{.direct = {{TABLE, 24, INDIRECT, 0}}},
		{.direct = {{TOP - 16, 32, INDIRECT, 0}}},
		{.direct = {{TABLE, 16, INDIRECT | NEXT, 1}}},
		{{{TABLE, 16, INDIRECT, 0}}, {{TABLE, 16, INDIRECT, 0}}},
		{{{TABLE, 16, INDIRECT, 0}}, {{DATA, 8, WRITE | NEXT, 1}}},
		{{{TABLE, 32, INDIRECT, 0}}, {{DATA, 8, NEXT, 1}, {DATA, 8, NEXT, 0}}},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(chains); i++) {
		guest_write(&rig, ring->descriptors, chains[i].direct, sizeof(chains[i].direct));
		guest_write(&rig, TABLE, chains[i].indirect, sizeof(chains[i].indirect));
		ring_offer(&rig, 0, 0);
		assert_stops_until_reset();
	}
}

static void a_bad_ring_stops_the_device_until_reset(void **state)
{
	(void)state;
	ring_offer(&rig, 0, ring->size);
	assert_stops_until_reset();

	ring->next_available = ring->size;
	ring_add(&rig, 0, &good, 1);
	assert_stops_until_reset();

	rig_start(&rig, VIRTIO_FEATURE(VIRTIO_RING_F_INDIRECT_DESC));
	ring_add(&rig, 0, (struct buffer[]){good, good}, 2);
	assert_stops_until_reset();
}

static void repeated_faults_do_not_flood_the_log(void **state)
{
	FILE *log = tmpfile();
	SCOPED_FD real_stderr = dup(STDERR_FILENO);

	(void)state;
	dup2(fileno(log), STDERR_FILENO);
	rig_skip_dirty_checks(&rig);
	for (int i = 0; i < 500; i++) {
		ring_offer(&rig, 0, UINT16_MAX);
		ring_kick(&rig, 0);
		rig_settle(&rig);
		rig_start(&rig, 0);
	}
	dup2(real_stderr, STDERR_FILENO);
	assert_in_range(lseek(fileno(log), 0, SEEK_END), 1, 2000);
	fclose(log);
}

static void buffers_may_touch_every_edge_of_ram(void **state)
{
	const struct buffer edges[] = {{0, 8, true},
				       {RIG_LOW_BYTES - 8, 8, true},
				       {RIG_HIGH_START, 8, true},
				       {TOP - 1, 1, true}};

	(void)state;
	assert_int_equal(ring_exchange(&rig, 0, edges, ARRAY_LEN(edges)), 25);
}

static void a_direct_chain_may_end_in_an_indirect_table(void **state)
{
	struct used used;

	(void)state;
	guest_write_descriptor(&rig, ring->descriptors, 5, (struct vring_desc){DATA, 3, NEXT, 2});
	guest_write_descriptor(&rig, ring->descriptors, 2,
			       (struct vring_desc){DATA, 5, WRITE | NEXT, 9});
	guest_write_descriptor(&rig, ring->descriptors, 9,
			       (struct vring_desc){TABLE + 1, 16, INDIRECT, 0});
	guest_write_descriptor(&rig, TABLE + 1, 0, (struct vring_desc){DATA + 8, 7, WRITE, 0});
	ring_offer(&rig, 0, 5);
	ring_kick(&rig, 0);
	rig_settle(&rig);
	assert_true(ring_take(&rig, 0, &used));
	assert_int_equal(used.head, 5);
	assert_int_equal(used.len, 12);
}

/* Pops an indirect chain of `count` segments, each `len` bytes long, in RAM of its own. */
static bool pops(unsigned count, uint32_t len)
{
	const struct ram_layout layout = {1, {{{0}, 32 * MIB}}};
	struct virtq queue = {.config = {1, {0}, {64}, {128}, true}};
	struct iovec storage[VIRTQ_MAX_SEGMENTS];
	struct virtq_chain chain;
	struct ram ram;
	struct err err;

	assert_int_equal(ram_init(&ram, &layout, &err), 0);

	struct vring_desc *table = (struct vring_desc *)ram.host;

	table[0] = (struct vring_desc){PAGE_BYTES, count * 16, INDIRECT, 0};
	table += PAGE_BYTES / sizeof(*table);
	for (unsigned i = 0; i < count; i++)
		table[i] = (struct vring_desc){MIB, len, i + 1 < count ? NEXT : 0, i + 1};
	store_le16(ram.host + 64 + 2, 1);
	assert_true(virtq_start(&queue, &ram, 1, VIRTIO_FEATURE(VIRTIO_RING_F_INDIRECT_DESC), 0));

	bool popped = virtq_pop(&queue, &chain, storage);

	assert_int_equal(popped, !queue.fault);
	if (popped)
		assert_int_equal(chain.readable.len, (uint64_t)count * len);
	ram_fini(&ram);
	return popped;
}

static void chains_are_bounded_in_segments_and_in_bytes(void **state)
{
	(void)state;
	assert_true(pops(VIRTQ_MAX_SEGMENTS, 1));
	assert_false(pops(VIRTQ_MAX_SEGMENTS + 1, 1));
	assert_true(pops(256, 16 * MIB - 1));
	assert_false(pops(256, 16 * MIB));
}

static void indexes_wrap_with_and_without_the_event_index(void **state)
{
	struct used used;

	(void)state;
	rig_skip_dirty_checks(&rig);
	for (uint64_t declined = 0; declined < 2; declined++) {
		rig_start(&rig, declined << VIRTIO_RING_F_EVENT_IDX);
		for (unsigned total = 0, burst = 1; total < 70000; burst = burst % ring->size + 1) {
			for (unsigned i = 0; i < burst; i++)
				ring_add(&rig, 0, &good, 1);
			ring_kick(&rig, 0);
			rig_settle(&rig);
			assert_true(rig_interrupted(&rig));
			for (unsigned i = 0; i < burst; i++, total++)
				assert_true(ring_take(&rig, 0, &used));
			assert_false(ring_take(&rig, 0, &used));
		}
	}
}

static void the_driver_can_hold_interrupts_back(void **state)
{
	const uint16_t third = 2, no_interrupt = VRING_AVAIL_F_NO_INTERRUPT;

	(void)state;
	guest_write(&rig, ring->available + 4 + 2ULL * ring->size, &third, sizeof(third));
	for (int i = 0; i < 5; i++) {
		ring_add(&rig, 0, &good, 1);
		ring_kick(&rig, 0);
		rig_settle(&rig);
		assert_int_equal(rig_interrupted(&rig), i == third);
	}

	mmio_write(&rig, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	rig_start(&rig, VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX));
	guest_write(&rig, ring->available, &no_interrupt, sizeof(no_interrupt));
	assert_int_equal(ring_exchange(&rig, 0, &good, 1), good.len);
	assert_false(rig_interrupted(&rig));
}

#define TEST(name) RIG_TEST(name, &fixture)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_bad_chain_stops_the_device_until_reset),
		TEST(a_bad_ring_stops_the_device_until_reset),
		TEST(repeated_faults_do_not_flood_the_log),
		TEST(buffers_may_touch_every_edge_of_ram),
		TEST(a_direct_chain_may_end_in_an_indirect_table),
		TEST(chains_are_bounded_in_segments_and_in_bytes),
		TEST(indexes_wrap_with_and_without_the_event_index),
		TEST(the_driver_can_hold_interrupts_back),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
