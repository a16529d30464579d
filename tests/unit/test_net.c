/* The card with a tap. Mostly a pair of packet sockets stands in, since it can be made to fill. */
#include <fcntl.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/namespaces.h"
#include "tests/unit/net_driver.h"

#define HEADER NET_HEADER_BYTES
#define FULL_SIZE (NET_SHORTEST_FRAME + NET_MTU)
#define BUFFERS_FOR_LONGEST (NET_LONGEST_FRAME / RECEIVE_BUFFER_BYTES + 1)
#define GUEST_OFFLOADS                                                                             \
	(VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_CSUM) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO4) |       \
	 VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO6))

static struct rig *const rig = &card.rig;
static uint8_t bytes[NET_LONGEST_FRAME + 1];

/* Returns the host's end. */
static int plug(void)
{
	struct err err;
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
	assert_int_equal(virtio_net_plug(rig->dev, pair[0], &err), 0);
	rig_settle(rig);
	return pair[1];
}

static const uint8_t *numbered_frame(unsigned number, size_t len)
{
	memset(bytes, 0, HEADER);
	fill_pattern(bytes + HEADER, number, len - HEADER);
	return bytes;
}

static void host_sends(int tap, unsigned number, size_t len)
{
	assert_int_equal(write(tap, numbered_frame(number, len), len), len);
}

static void guest_sends(unsigned number, size_t len)
{
	card_queue(numbered_frame(number, len), len);
}

static void host_expects(int tap, unsigned number, size_t len)
{
	assert_int_equal(read(tap, bytes, sizeof(bytes)), len);
	assert_pattern(bytes + HEADER, number, len - HEADER);
}

static void guest_expects(unsigned number, size_t len)
{
	SCOPED_BUF frame = {0};

	rig_settle(rig);
	assert_true(card_take(&frame));
	assert_int_equal(frame.len, len);
	assert_pattern(frame.data + HEADER, number, len - HEADER);
}

static void guest_expects_nothing(void)
{
	struct used used;

	rig_settle(rig);
	assert_false(ring_take(rig, RECEIVE_QUEUE, &used));
}

static uint64_t read_config(uint64_t offset, unsigned width)
{
	return mmio_access(rig, (struct bus_access){VIRTIO_MMIO_CONFIG + offset, width, false, 0});
}

static uint64_t link_status(void)
{
	return read_config(offsetof(struct virtio_net_config, status), 2);
}

static void the_card_has_its_offloads_and_a_link(void **state)
{
	const unsigned features[] = {VIRTIO_NET_F_MAC,       VIRTIO_NET_F_STATUS,
				     VIRTIO_NET_F_CSUM,      VIRTIO_NET_F_HOST_TSO4,
				     VIRTIO_NET_F_HOST_TSO6, VIRTIO_NET_F_MRG_RXBUF};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(features); i++)
		assert_true(rig->driver.features & VIRTIO_FEATURE(features[i]));
	assert_int_equal(rig->driver.features & GUEST_OFFLOADS, GUEST_OFFLOADS);
	assert_int_equal(link_status(), VIRTIO_NET_S_LINK_UP);
}

static void a_card_saved_with_no_link_keeps_its_address_and_announces_one(void **state)
{
	struct checkpoint saved;
	struct err err;

	(void)state;
	virtio_destroy(rig->dev);
	assert_int_equal(virtio_net_create(&rig->dev, &rig->env, (uint8_t[6]){6}, NULL, &err), 0);
	rig_start(rig, 0);
	assert_int_equal(link_status(), 0);
	guest_sends(0, FULL_SIZE);
	assert_int_equal(card_flush(), 1);
	rig_save(rig, &saved);
	virtio_destroy(rig->dev);
	assert_int_equal(card_fixture.create(&rig->dev, &rig->env, &err), 0);
	rig_load(rig, &saved);
	virtio_resume(rig->dev);
	rig_settle(rig);
	assert_int_equal(read_config(0, 4), 6);
	assert_int_equal(link_status(), VIRTIO_NET_S_LINK_UP);
	assert_true(mmio_read(rig, VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG);
	checkpoint_free(&saved);
}

static void frames_of_every_size_pass_both_ways_and_are_counted(void **state)
{
	const size_t sizes[] = {NET_SHORTEST_FRAME,       FULL_SIZE,         RECEIVE_BUFFER_BYTES,
				RECEIVE_BUFFER_BYTES + 1, NET_LONGEST_FRAME, 100};
	SCOPED_FD tap = plug();
	uint64_t total = 0;

	(void)state;
	card_post_buffers(NET_QUEUE_SIZE);
	for (unsigned i = 0; i < ARRAY_LEN(sizes); i++) {
		host_sends(tap, i, sizes[i]);
		guest_sends(i, sizes[i]);
		total += sizes[i] - HEADER;
	}
	assert_int_equal(card_flush(), ARRAY_LEN(sizes));
	for (unsigned i = 0; i < ARRAY_LEN(sizes); i++) {
		host_expects(tap, i, sizes[i]);
		guest_expects(i, sizes[i]);
	}
	assert_int_equal(virtio_net_counters(rig->dev).sent_bytes, total);
	assert_int_equal(virtio_net_counters(rig->dev).received_bytes, total);
}

static void a_long_frame_waits_for_enough_buffers(void **state)
{
	SCOPED_FD tap = plug();

	(void)state;
	host_sends(tap, 1, NET_LONGEST_FRAME);
	for (unsigned i = 0; i < BUFFERS_FOR_LONGEST; i++) {
		guest_expects_nothing();
		card_post_buffers(1);
	}
	guest_expects(1, NET_LONGEST_FRAME);
}

static void a_full_tap_holds_frames_back_in_order_even_over_a_checkpoint(void **state)
{
	SCOPED_FD tap = plug();
	struct checkpoint saved;
	const unsigned count = 100;

	(void)state;
	for (unsigned i = 0; i < count; i++)
		guest_sends(i, 16 * KIB);

	unsigned returned = card_flush();

	assert_in_range(returned, 1, count - 1);
	rig_save(rig, &saved);
	rig_load(rig, &saved);
	virtio_resume(rig->dev);
	for (unsigned i = 0; i < count; i++) {
		host_expects(tap, i, 16 * KIB);
		returned += card_flush();
	}
	assert_int_equal(returned, count);
	assert_int_equal(read(tap, bytes, sizeof(bytes)), -1);
	checkpoint_free(&saved);
}

static void a_checkpoint_at_any_turn_loses_no_frame(void **state)
{
	SCOPED_FD tap = plug();

	(void)state;
	card_post_buffers(NET_QUEUE_SIZE);
	for (unsigned turns = 0; turns < 8; turns++) {
		struct checkpoint saved;

		for (unsigned i = 0; i < 3; i++) {
			host_sends(tap, i, 4000);
			guest_sends(i, 4000);
		}
		ring_kick(rig, TRANSMIT_QUEUE);
		for (unsigned i = 0; i < turns; i++)
			loop_run_once(rig->env.loop, LOOP_NO_SLEEP);
		rig_save(rig, &saved);
		rig_load(rig, &saved);
		virtio_resume(rig->dev);
		assert_int_equal(card_flush(), 3);
		for (unsigned i = 0; i < 3; i++) {
			host_expects(tap, i, 4000);
			guest_expects(i, 4000);
		}
		checkpoint_free(&saved);
	}
	guest_expects_nothing();
}

static void chains_of_impossible_sizes_are_returned_and_the_next_works(void **state)
{
	const uint32_t sizes[] = {
		0, 1, HEADER, NET_SHORTEST_FRAME - 1, NET_LONGEST_FRAME + 1, RIG_HIGH_BYTES};
	SCOPED_FD tap = plug();

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
		assert_int_equal(ring_exchange(rig, TRANSMIT_QUEUE,
					       &(struct buffer){RIG_HIGH_START, sizes[i], false},
					       1),
				 0);
	guest_sends(1, FULL_SIZE);
	assert_int_equal(card_flush(), 1);
	host_expects(tap, 1, FULL_SIZE);

	host_sends(tap, 0, NET_SHORTEST_FRAME - 1);
	host_sends(tap, 0, NET_LONGEST_FRAME + 1);
	host_sends(tap, 2, FULL_SIZE);
	assert_int_equal(ring_exchange(rig, RECEIVE_QUEUE, &(struct buffer){MIB, 11, true}, 1), 0);
	assert_int_equal(ring_exchange(rig, RECEIVE_QUEUE, &(struct buffer){MIB, 99, false}, 1), 0);
	assert_int_equal(ring_exchange(rig, RECEIVE_QUEUE, &(struct buffer){MIB, MIB, true}, 1),
			 FULL_SIZE);
	assert_pattern(guest_bytes(rig, MIB + HEADER, 100), 2, 100);
}

static void a_plain_driver_gets_only_whole_checksummed_frames(void **state)
{
	/* The example of RFC 1071, an odd byte, and room for the sum. */
	const uint8_t summed[] = {0, 0, 0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7, 0x01};
	const struct virtio_net_hdr_v1 segmented = {.gso_type = VIRTIO_NET_HDR_GSO_TCPV4};
	const struct virtio_net_hdr_v1 partial = {.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
						  .csum_start = ETH_HLEN};
	SCOPED_FD tap = plug();
	SCOPED_BUF frame = {0};

	(void)state;
	rig_start(rig, GUEST_OFFLOADS | VIRTIO_FEATURE(VIRTIO_NET_F_MRG_RXBUF));
	host_sends(tap, 0, RECEIVE_BUFFER_BYTES + 1);
	assert_int_equal(write(tap, memcpy(bytes, &segmented, HEADER), 100), 100);
	memcpy(bytes, &partial, HEADER);
	assert_int_equal(write(tap, bytes, NET_SHORTEST_FRAME + 1), NET_SHORTEST_FRAME + 1);
	memcpy(bytes + NET_SHORTEST_FRAME, summed, sizeof(summed));
	assert_true(write(tap, bytes, NET_SHORTEST_FRAME + sizeof(summed)) > 0);
	card_post_buffers(2);
	assert_true(card_take(&frame));
	assert_int_equal(frame.len, NET_SHORTEST_FRAME + sizeof(summed));
	assert_int_equal(frame.data[0], 0);
	assert_memory_equal(frame.data + NET_SHORTEST_FRAME, "\x21\x0d", 2);
	guest_expects_nothing();
}

static void held_frames_go_to_the_tap_that_comes(void **state)
{
	(void)state;
	virtio_net_hold(rig->dev);
	card_post_buffers(1);
	assert_int_equal(card.wanted, 0);
	for (unsigned i = 0; i < 2; i++) {
		guest_sends(i, FULL_SIZE);
		fd_signal(rig->env.kick_fd);
		assert_int_equal(card_flush(), 0);
		assert_int_equal(card.wanted, 1);
	}

	SCOPED_FD tap = plug();

	assert_int_equal(card_flush(), 2);
	host_expects(tap, 0, FULL_SIZE);
	host_expects(tap, 1, FULL_SIZE);
}

static void a_tap_can_be_replaced_at_any_turn(void **state)
{
	(void)state;
	card_post_buffers(NET_QUEUE_SIZE);
	for (unsigned turns = 0; turns < 4; turns++) {
		SCOPED_FD old = plug();

		guest_sends(turns, FULL_SIZE);
		ring_kick(rig, TRANSMIT_QUEUE);
		for (unsigned i = 0; i < turns; i++)
			loop_run_once(rig->env.loop, LOOP_NO_SLEEP);

		SCOPED_FD new = plug();

		assert_int_equal(card_flush(), 1);
		host_expects(recv(old, bytes, 1, MSG_PEEK) > 0 ? old : new, turns, FULL_SIZE);
		assert_int_equal(read(old, bytes, sizeof(bytes)), 0);
		assert_int_equal(read(new, bytes, sizeof(bytes)), -1);
		host_sends(new, turns, FULL_SIZE);
		guest_expects(turns, FULL_SIZE);
	}
}

static void a_dead_tap_drops_frames_and_does_not_spin(void **state)
{
	(void)state;
	card_post_buffers(NET_QUEUE_SIZE);
	close(plug());
	guest_expects_nothing();
	guest_sends(0, FULL_SIZE);
	assert_int_equal(card_flush(), 1);
	assert_int_equal(card.events, 0);
}

/* Returns a socket on the host's side of it, which sees frames without virtio's header. */
static int plug_real_tap(void)
{
	struct ifreq request = {.ifr_name = "tap0",
				.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
	int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	int host = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	struct err err;

	assert_int_equal(ioctl(tap, TUNSETIFF, &request), 0);
	assert_int_equal(ioctl(tap, TUNSETVNETHDRSZ, &(int){HEADER}), 0);
	assert_int_equal(system("ip link set tap0 addrgenmode none && ip link set tap0 up"), 0);

	struct sockaddr_ll address = {.sll_family = AF_PACKET,
				      .sll_protocol = htobe16(ETH_P_ALL),
				      .sll_ifindex = (int)if_nametoindex("tap0")};

	assert_int_equal(bind(host, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(virtio_net_plug(rig->dev, tap, &err), 0);
	return host;
}

static void a_real_tap_carries_frames_until_it_is_deleted(void **state)
{
	const size_t len = FULL_SIZE - HEADER;
	SCOPED_FD host = plug_real_tap();

	(void)state;
	card_post_buffers(NET_QUEUE_SIZE);
	for (unsigned i = 0; i < 40; i++)
		guest_sends(i, FULL_SIZE);
	assert_int_equal(card_flush(), 40);
	for (unsigned i = 0; i < 40; i++) {
		assert_int_equal(read(host, bytes, sizeof(bytes)), len);
		assert_pattern(bytes, i, len);
		assert_int_equal(write(host, bytes, len), len);
		guest_expects(i, FULL_SIZE);
	}
	assert_int_equal(system("ip link delete tap0"), 0);
	guest_sends(0, FULL_SIZE);
	assert_int_equal(card_flush(), 1);
	guest_expects_nothing();
}

static void the_rate_holds_each_direction_back_until_it_is_lifted(void **state)
{
	SCOPED_FD tap = plug();

	(void)state;
	card_post_buffers(NET_QUEUE_SIZE);
	virtio_net_set_rate(rig->dev, 1);
	host_sends(tap, 0, FULL_SIZE);
	guest_expects(0, FULL_SIZE);
	guest_sends(0, FULL_SIZE);
	assert_int_equal(card_flush(), 1);
	assert_int_equal(card.throttled, 0);

	host_sends(tap, 1, FULL_SIZE);
	guest_sends(1, FULL_SIZE);
	assert_int_equal(card_flush(), 0);
	guest_expects_nothing();
	assert_int_equal(card.throttled, 2);

	virtio_net_set_rate(rig->dev, 0);
	assert_int_equal(card_flush(), 1);
	guest_expects(1, FULL_SIZE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CARD_TEST(the_card_has_its_offloads_and_a_link),
		CARD_TEST(a_card_saved_with_no_link_keeps_its_address_and_announces_one),
		CARD_TEST(frames_of_every_size_pass_both_ways_and_are_counted),
		CARD_TEST(a_long_frame_waits_for_enough_buffers),
		CARD_TEST(a_full_tap_holds_frames_back_in_order_even_over_a_checkpoint),
		CARD_TEST(a_checkpoint_at_any_turn_loses_no_frame),
		CARD_TEST(chains_of_impossible_sizes_are_returned_and_the_next_works),
		CARD_TEST(a_plain_driver_gets_only_whole_checksummed_frames),
		CARD_TEST(held_frames_go_to_the_tap_that_comes),
		CARD_TEST(a_tap_can_be_replaced_at_any_turn),
		CARD_TEST(a_dead_tap_drops_frames_and_does_not_spin),
		CARD_TEST(a_real_tap_carries_frames_until_it_is_deleted),
		CARD_TEST(the_rate_holds_each_direction_back_until_it_is_lifted),
	};

	enter_own_namespaces();
	return run_on_backends(tests, ARRAY_LEN(tests));
}
