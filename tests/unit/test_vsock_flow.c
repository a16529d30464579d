/* Credit, back-pressure and half-close. Every byte that moves is compared with the pattern. */
#include <stdlib.h>
#include <sys/socket.h>

#include "tests/unit/vsock_driver.h"

static struct rig *const rig = &guest.rig;

/* A soak goes past 4 GiB, where the credit counters wrap. */
static uint64_t transfer_bytes(void)
{
	const char *soak = getenv("VMM_SOAK");

	return soak && !strcmp(soak, "1") ? 4 * GIB + 64 * MIB : 64 * MIB;
}

/* Takes every packet that comes, and returns the shutdown flags among them. */
static uint32_t absorb_all(struct link *link)
{
	struct packet packet;
	uint32_t flags = 0;

	while (guest_receive(&packet)) {
		assert_int_not_equal(packet.header.op, VIRTIO_VSOCK_OP_RST);
		assert_false(packet.header.len && flags & VIRTIO_VSOCK_SHUTDOWN_SEND);
		link_absorb(link, &packet);
		flags |= packet.header.flags;
	}
	return flags;
}

static void guest_consume(struct link *link, uint64_t len)
{
	link->consumed = min_u64(link->consumed + len, link->received);
	guest_send(link, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
}

/* The guest writes until the socket and the backlog are both full. */
static void exhaust_credit(struct link *link)
{
	while (guest_credit(link)) {
		guest_send_data(link, guest_credit(link));
		absorb_all(link);
	}
}

static uint64_t peer_read_to_end(const struct link *link)
{
	uint64_t read = 0;

	while (!peer_at_end(link)) {
		assert_int_not_equal(peer_read(link, &read, 50000), 0);
		rig_settle(rig);
	}
	return read;
}

static void transfer_both_ways(uint32_t window, uint64_t total)
{
	struct link link = link_open();
	uint64_t written = 0, read = 0;
	unsigned seed = 1;

	link.window = window;
	guest_send(&link, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
	rig_settle(rig);
	while (read < total || link.consumed < total) {
		uint64_t before = written + read + link.sent + link.received + link.consumed;

		peer_write(&link, &written, total - written);
		guest_send_data(&link, min_u64(guest_credit(&link), total - link.sent));
		assert_int_equal(absorb_all(&link), 0);
		peer_read(&link, &read, 1 + rand_r(&seed) % 90000);
		guest_consume(&link, 1 + rand_r(&seed) % 90000);
		assert_true(written + read + link.sent + link.received + link.consumed > before);
	}
	fd_close(&link.peer);
	assert_int_equal(absorb_all(&link), SHUTDOWN_BOTH);
}

static void slow_readers_at_both_ends_get_every_byte(void **state)
{
	(void)state;
	transfer_both_ways(GUEST_WINDOW, 2 * MIB);
	rig_skip_dirty_checks(rig);
	transfer_both_ways(GUEST_WINDOW, transfer_bytes());
}

static void a_guest_with_a_tiny_window_is_not_starved(void **state)
{
	(void)state;
	rig_skip_dirty_checks(rig);
	transfer_both_ways(128, 64 * KIB);
}

static void the_host_gets_a_reply_after_its_half_close(void **state)
{
	struct link link = link_open();
	uint64_t written = 0;

	(void)state;
	peer_write(&link, &written, 10000);
	shutdown(link.peer, SHUT_WR);
	assert_int_equal(absorb_all(&link), VIRTIO_VSOCK_SHUTDOWN_SEND);
	assert_int_equal(link.received, 10000);
	exhaust_credit(&link);
	guest_send(&link, VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND);
	assert_int_equal(peer_read_to_end(&link), link.sent);
	assert_int_equal(absorb_all(&link), SHUTDOWN_BOTH);
	fd_close(&link.peer);
}

static void the_guest_gets_a_reply_after_its_half_close(void **state)
{
	struct link link = link_open();
	uint64_t written = 0;

	(void)state;
	exhaust_credit(&link);
	guest_send(&link, VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND);
	assert_int_equal(peer_read_to_end(&link), link.sent);
	peer_write(&link, &written, 10000);
	assert_int_equal(absorb_all(&link), 0);
	assert_int_equal(link.received, 10000);
	fd_close(&link.peer);
}

static void an_end_that_stops_reading_fails_the_other_ends_writes(void **state)
{
	struct link link = link_open(), other = link_open();

	(void)state;
	guest_send(&link, VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_RCV);
	assert_false(absorb_all(&link) & VIRTIO_VSOCK_SHUTDOWN_RCV);
	assert_int_equal(send(link.peer, "x", 1, MSG_NOSIGNAL), -1);
	assert_int_equal(errno, EPIPE);

	shutdown(other.peer, SHUT_RD);
	guest_send_data(&other, 10);
	assert_int_equal(absorb_all(&other), VIRTIO_VSOCK_SHUTDOWN_RCV);
	fd_close(&link.peer);
	fd_close(&other.peer);
}

static void what_the_guest_wrote_outlives_its_close_and_a_rollback(void **state)
{
	const uint16_t closes[] = {VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_OP_RST};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(closes); i++) {
		struct link link = link_open();
		struct checkpoint saved;
		uint64_t written = 0;

		exhaust_credit(&link);
		guest_send(&link, closes[i], SHUTDOWN_BOTH);
		peer_write(&link, &written, 10);
		if (closes[i] == VIRTIO_VSOCK_OP_SHUTDOWN)
			guest_expect(&link, VIRTIO_VSOCK_OP_RST);
		rig_settle(rig);
		rig_save(rig, &saved);
		rig_load(rig, &saved);
		virtio_resume(rig->dev);
		assert_int_equal(peer_read_to_end(&link), link.sent);
		guest_expect_nothing();
		fd_close(&link.peer);
		checkpoint_free(&saved);
	}
}

static void a_back_pressured_guest_learns_of_a_close_and_still_gets_the_data(void **state)
{
	struct link link = link_open();
	uint64_t written = 0;

	(void)state;
	exhaust_credit(&link);
	while (peer_write(&link, &written, GUEST_WINDOW))
		absorb_all(&link);
	assert_true(written > link.received);
	fd_close(&link.peer);
	assert_int_equal(absorb_all(&link), VIRTIO_VSOCK_SHUTDOWN_RCV);
	guest_consume(&link, GUEST_WINDOW);
	assert_int_equal(absorb_all(&link), SHUTDOWN_BOTH);
	assert_int_equal(link.received, written);
}

static void the_end_of_input_needs_no_credit(void **state)
{
	struct link link = link_open();
	uint64_t written = 0;

	(void)state;
	link.window = 100;
	guest_consume(&link, 0);
	rig_settle(rig);
	peer_write(&link, &written, 100);
	shutdown(link.peer, SHUT_WR);
	assert_int_equal(absorb_all(&link), VIRTIO_VSOCK_SHUTDOWN_SEND);
	assert_int_equal(link.received, 100);
	fd_close(&link.peer);
}

static void a_guest_that_ignores_its_credit_is_reset(void **state)
{
	struct link link = link_open();

	(void)state;
	exhaust_credit(&link);
	guest_send_data(&link, GUEST_WINDOW);
	guest_expect(&link, VIRTIO_VSOCK_OP_RST);
	assert_in_range(peer_read_to_end(&link), GUEST_WINDOW, link.sent - 1);
	fd_close(&link.peer);
}

static void the_loop_sleeps_while_the_guest_posts_no_buffers(void **state)
{
	struct link link = link_open();
	uint64_t written = 0;

	(void)state;
	link.window = UINT32_MAX;
	guest_consume(&link, 0);
	while (peer_write(&link, &written, GUEST_WINDOW))
		rig_settle(rig);
	fd_close(&link.peer);
	rig_settle(rig);
	assert_int_equal(loop_run_once(rig->env.loop, monotonic_ns() + 20 * NS_PER_MS), -ETIMEDOUT);
	assert_int_equal(absorb_all(&link), SHUTDOWN_BOTH);
	assert_int_equal(link.received, written);
}

static void a_stalled_peer_does_not_hold_up_another_stream(void **state)
{
	struct link stalled = link_open(), other = link_open();
	uint64_t read = 0;

	(void)state;
	exhaust_credit(&stalled);
	guest_send_data(&other, 10);
	rig_settle(rig);
	assert_int_equal(peer_read(&other, &read, 100), 10);
	assert_true(virtio_drained(rig->dev));
	fd_close(&stalled.peer);
	fd_close(&other.peer);
}

static void busy_streams_share_scarce_buffers(void **state)
{
	struct link links[8];
	uint64_t written[ARRAY_LEN(links)] = {0};
	struct packet packet = {0};

	(void)state;
	rig_skip_dirty_checks(rig);
	for (size_t i = 0; i < ARRAY_LEN(links); i++) {
		links[i] = link_open();
		links[i].window = UINT32_MAX;
		guest_consume(&links[i], 0);
	}
	for (unsigned packets = 0; packets < 4096; packets++) {
		for (size_t i = 0; packets % 32 == 0 && i < ARRAY_LEN(links); i++)
			peer_write(&links[i], &written[i], GUEST_WINDOW);
		assert_true(guest_receive(&packet));
		link_absorb(&links[packet.header.src_port - links[0].host_port], &packet);
	}
	for (size_t i = 0; i < ARRAY_LEN(links); i++) {
		assert_in_range(links[i].received, links[0].received / 2, links[0].received * 2);
		fd_close(&links[i].peer);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		VSOCK_TEST(slow_readers_at_both_ends_get_every_byte),
		VSOCK_TEST(a_guest_with_a_tiny_window_is_not_starved),
		VSOCK_TEST(the_host_gets_a_reply_after_its_half_close),
		VSOCK_TEST(the_guest_gets_a_reply_after_its_half_close),
		VSOCK_TEST(an_end_that_stops_reading_fails_the_other_ends_writes),
		VSOCK_TEST(what_the_guest_wrote_outlives_its_close_and_a_rollback),
		VSOCK_TEST(a_back_pressured_guest_learns_of_a_close_and_still_gets_the_data),
		VSOCK_TEST(the_end_of_input_needs_no_credit),
		VSOCK_TEST(a_guest_that_ignores_its_credit_is_reset),
		VSOCK_TEST(the_loop_sleeps_while_the_guest_posts_no_buffers),
		VSOCK_TEST(a_stalled_peer_does_not_hold_up_another_stream),
		VSOCK_TEST(busy_streams_share_scarce_buffers),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
