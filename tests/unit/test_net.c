#include <linux/virtio_net.h>

#include "devices/net.h"
#include "tests/unit/virtio_driver.h"

enum {
	RECEIVE,
	TRANSMIT
};

static const uint8_t mac[NET_MAC_BYTES] = {2, 3, 5, 7, 11, 13};
static struct rig rig;

static int set_up(void **state)
{
	struct err err;

	(void)state;
	rig_open(&rig, 8);
	assert_int_equal(virtio_net_create(&rig.dev, &rig.env, mac, NULL, &err), 0);
	rig_start(&rig, 0);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	rig_close(&rig);
	return 0;
}

static uint64_t read_config(uint64_t offset, unsigned width)
{
	return mmio_access(&rig, (struct bus_access){VIRTIO_MMIO_CONFIG + offset, width, false, 0});
}

static void assert_mac(void)
{
	for (unsigned i = 0; i < NET_MAC_BYTES; i++)
		assert_int_equal(read_config(i, 1), mac[i]);
}

static void the_card_has_its_offloads_and_no_link(void **state)
{
	const unsigned features[] = {
		VIRTIO_NET_F_MAC,        VIRTIO_NET_F_STATUS,     VIRTIO_NET_F_CSUM,
		VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_HOST_TSO4,  VIRTIO_NET_F_HOST_TSO6,
		VIRTIO_NET_F_GUEST_TSO4, VIRTIO_NET_F_GUEST_TSO6, VIRTIO_NET_F_MRG_RXBUF};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(features); i++)
		assert_true(rig.driver.features & VIRTIO_FEATURE(features[i]));
	mmio_write(&rig, VIRTIO_MMIO_CONFIG, 0);
	assert_mac();
	assert_int_equal(read_config(offsetof(struct virtio_net_config, status), 2), 0);
}

static void frames_of_any_size_are_dropped_and_nothing_arrives(void **state)
{
	const uint32_t sizes[] = {0, 1, 11, 12, 1526, RIG_HIGH_BYTES};
	struct used used;

	(void)state;
	ring_add(&rig, RECEIVE, &(struct buffer){MIB, 2048, true}, 1);
	ring_kick(&rig, RECEIVE);
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
		const struct buffer frame = {RIG_HIGH_START, sizes[i], false};

		assert_int_equal(ring_exchange(&rig, TRANSMIT, &frame, 1), 0);
	}
	assert_false(ring_take(&rig, RECEIVE, &used));
	assert_false(rig_needs_reset(&rig));
}

static void a_restored_card_keeps_the_address_that_the_guest_knows(void **state)
{
	struct checkpoint saved;
	struct err err;

	(void)state;
	rig_save(&rig, &saved);
	virtio_destroy(rig.dev);
	assert_int_equal(virtio_net_create(&rig.dev, &rig.env, (uint8_t[6]){2}, NULL, &err), 0);
	rig_load(&rig, &saved);
	assert_mac();
	checkpoint_free(&saved);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_card_has_its_offloads_and_no_link),
		TEST(frames_of_any_size_are_dropped_and_nothing_arrives),
		TEST(a_restored_card_keeps_the_address_that_the_guest_knows),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
