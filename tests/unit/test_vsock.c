/* Opening and closing streams, bad packets, and saved state. */
#include <dirent.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "tests/unit/vsock_driver.h"

static struct rig *const rig = &guest.rig;

static unsigned count_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	unsigned count = 0;

	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static void assert_ended(struct link *link)
{
	assert_true(peer_at_end(link));
	fd_close(&link->peer);
}

static void assert_carries_both_ways(struct link *link)
{
	uint64_t written = link->received, read = link->sent;

	assert_int_equal(peer_write(link, &written, 100), 100);
	assert_int_equal(guest_expect(link, VIRTIO_VSOCK_OP_RW).header.len, 100);
	guest_send_data(link, 200);
	rig_settle(rig);
	assert_int_equal(peer_read(link, &read, 1000), 200);
}

static struct link guest_dial(uint32_t guest_port)
{
	struct link link = {
		.host_port = 80, .guest_port = guest_port, .window = GUEST_WINDOW, .peer = -1};

	guest_send(&link, VIRTIO_VSOCK_OP_REQUEST, 0);
	rig_settle(rig);
	return link;
}

static void the_host_may_write_and_close_before_the_guest_accepts(void **state)
{
	struct link link = host_ask(true);
	uint64_t written = 0;

	(void)state;
	peer_write(&link, &written, 10);
	fd_close(&link.peer);
	guest_take_request(&link);
	guest_expect_nothing();
	guest_send(&link, VIRTIO_VSOCK_OP_RESPONSE, 0);
	assert_int_equal(guest_expect(&link, VIRTIO_VSOCK_OP_RW).header.len, 10);
	assert_int_equal(guest_expect(&link, VIRTIO_VSOCK_OP_SHUTDOWN).header.flags, SHUTDOWN_BOTH);
	guest_send(&link, VIRTIO_VSOCK_OP_RST, 0);
	guest_expect_nothing();
}

static void acceptance_is_announced_before_any_data(void **state)
{
	struct link link = host_ask(true);
	uint64_t read = 0;
	uint8_t byte;

	(void)state;
	guest_take_request(&link);
	assert_int_equal(recv(link.peer, &byte, 1, MSG_DONTWAIT), -1);
	guest_send(&link, VIRTIO_VSOCK_OP_RESPONSE, 0);
	guest_send_data(&link, 5);
	rig_settle(rig);
	assert_int_equal(recv(link.peer, &byte, 1, MSG_DONTWAIT), 1);
	assert_int_equal(byte, VSOCK_ACCEPTED);
	assert_int_equal(peer_read(&link, &read, 100), 5);
	guest_send(&link, VIRTIO_VSOCK_OP_CREDIT_REQUEST, 0);
	assert_int_equal(guest_expect(&link, VIRTIO_VSOCK_OP_CREDIT_UPDATE).header.fwd_cnt, 5);
	fd_close(&link.peer);
}

static void a_refusal_is_a_plain_end_of_file(void **state)
{
	struct link link = host_ask(true);
	uint64_t written = 0;

	(void)state;
	peer_write(&link, &written, 10000);
	guest_take_request(&link);
	guest_send(&link, VIRTIO_VSOCK_OP_RST, 0);
	guest_expect_nothing();
	assert_ended(&link);

	mmio_write(rig, VIRTIO_MMIO_STATUS, 0);
	link = host_ask(true);
	assert_ended(&link);
}

static void a_host_that_gives_up_frees_its_stream(void **state)
{
	struct link link = host_ask(false);

	(void)state;
	guest_take_request(&link);
	fd_close(&link.peer);
	guest_expect(&link, VIRTIO_VSOCK_OP_RST);
}

static void the_guest_dials_the_host(void **state)
{
	struct link link = guest_dial(1000);

	(void)state;
	assert_int_equal(guest.last_port, 80);
	guest_expect_nothing();
	virtio_vsock_dialled(rig->dev, guest.last_token, socket_for_device(&link.peer));
	guest_expect(&link, VIRTIO_VSOCK_OP_RESPONSE);
	assert_carries_both_ways(&link);

	struct link refused = guest_dial(1001);

	virtio_vsock_dialled(rig->dev, guest.last_token, -1);
	guest_expect(&refused, VIRTIO_VSOCK_OP_RST);
	fd_close(&link.peer);
}

static void unanswered_dials_are_bounded_and_stale_tokens_are_harmless(void **state)
{
	struct link link;

	(void)state;
	for (unsigned i = 0; i < VSOCK_MAX_DIALS; i++) {
		link = guest_dial(1000);
		guest_send(&link, VIRTIO_VSOCK_OP_RST, 0);
	}
	link = guest_dial(1000);
	guest_expect(&link, VIRTIO_VSOCK_OP_RST);
	assert_int_equal(guest.dials, VSOCK_MAX_DIALS);

	const uint64_t stale[] = {guest.last_token, guest.last_token, 0, UINT64_MAX};

	for (size_t i = 0; i < ARRAY_LEN(stale); i++) {
		virtio_vsock_dialled(rig->dev, stale[i], socket_for_device(&link.peer));
		assert_ended(&link);
	}
	guest_dial(1000);
	guest_expect_nothing();
	assert_int_equal(guest.dials, VSOCK_MAX_DIALS + 1);
}

static void streams_past_the_limit_are_refused(void **state)
{
	static struct link links[VSOCK_MAX_STREAMS];
	struct rlimit files;

	(void)state;
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &files) || files.rlim_cur < 3 * VSOCK_MAX_STREAMS)
		skip();
	rig_skip_dirty_checks(rig);
	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		links[i] = link_open();

	struct link extra = host_ask(false);

	assert_ended(&extra);
	extra = guest_dial(1000);
	guest_expect(&extra, VIRTIO_VSOCK_OP_RST);
	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		assert_carries_both_ways(&links[i]);
	mmio_write(rig, VIRTIO_MMIO_STATUS, 0);
	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		assert_ended(&links[i]);
}

static void ten_thousand_streams_leave_no_descriptor_behind(void **state)
{
	unsigned after_first = 0;

	(void)state;
	rig_skip_dirty_checks(rig);
	for (unsigned i = 0; i < 10000; i++) {
		struct link link = link_open();

		/* Each stream has its own part of the pattern, so that misdirected bytes show. */
		link.sent = link.received = i;
		link.window += i;
		assert_carries_both_ways(&link);
		if (i % 3 == 0) {
			fd_close(&link.peer);
			guest_expect(&link, VIRTIO_VSOCK_OP_SHUTDOWN);
		} else if (i % 3 == 1) {
			guest_send(&link, VIRTIO_VSOCK_OP_SHUTDOWN, SHUTDOWN_BOTH);
			guest_expect(&link, VIRTIO_VSOCK_OP_RST);
			assert_ended(&link);
		} else {
			guest_send(&link, VIRTIO_VSOCK_OP_RST, 0);
			guest_expect_nothing();
			assert_ended(&link);
		}
		if (!i)
			after_first = count_descriptors();
	}
	assert_int_equal(count_descriptors(), after_first);
}

static void packets_for_no_stream_are_refused_or_dropped(void **state)
{
	struct link stray = {.host_port = 1, .guest_port = 2};
	struct virtio_vsock_hdr header = guest_header(&stray, VIRTIO_VSOCK_OP_REQUEST);

	(void)state;
	assert_int_equal(ring_exchange(rig, TX_QUEUE, &(struct buffer){0, 43, false}, 1), 0);
	header.type = VIRTIO_VSOCK_TYPE_SEQPACKET;
	guest_send_raw(header, 0, 0);
	guest_expect(&stray, VIRTIO_VSOCK_OP_RST);
	guest_send_data(&stray, 10);
	guest_expect(&stray, VIRTIO_VSOCK_OP_RST);

	guest_send(&stray, VIRTIO_VSOCK_OP_RST, 0);
	header = guest_header(&stray, VIRTIO_VSOCK_OP_REQUEST);
	header.dst_cid = 1;
	guest_send_raw(header, 0, 0);
	header = guest_header(&stray, VIRTIO_VSOCK_OP_REQUEST);
	header.src_cid = 4;
	guest_send_raw(header, 0, 0);
	guest_expect_nothing();
	assert_int_equal(guest.dials, 0);
}

static void a_bad_packet_resets_only_its_own_stream(void **state)
{
	const uint32_t packets[][2] = {{VIRTIO_VSOCK_OP_RW, 11},
				       {VIRTIO_VSOCK_OP_RW, UINT32_MAX},
				       {VIRTIO_VSOCK_OP_REQUEST, 0},
				       {VIRTIO_VSOCK_OP_RESPONSE, 0},
				       {99, 0}};
	struct link bystander = link_open();

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(packets); i++) {
		struct link link = link_open();
		struct virtio_vsock_hdr header = guest_header(&link, packets[i][0]);
		uint64_t read = 0;

		header.len = packets[i][1];
		guest_send_data(&link, 7);
		guest_send_raw(header, 0, 10);
		guest_expect(&link, VIRTIO_VSOCK_OP_RST);
		assert_int_equal(peer_read(&link, &read, 100), 7);
		assert_ended(&link);
	}
	assert_carries_both_ways(&bystander);
	fd_close(&bystander.peer);
}

static void owed_resets_are_bounded_and_never_block_the_guest(void **state)
{
	struct link link = link_open(), stray = {.host_port = 1};
	SCOPED_BUF saved = {0};
	uint64_t read = 0;

	(void)state;
	rig_skip_dirty_checks(rig);
	for (; stray.guest_port < 20000; stray.guest_port++)
		guest_send(&stray, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
	guest_send_data(&link, 10);
	rig_settle(rig);
	assert_int_equal(peer_read(&link, &read, 100), 10);
	virtio_save(rig->dev, &saved);
	assert_in_range(saved.len, 1, 32 * KIB);
	fd_close(&link.peer);
}

static void useless_receive_buffers_come_back_empty(void **state)
{
	const struct buffer useless[] = {{0, 43, true}, {0, 4096, false}, {0, 0, true}};
	struct used used;

	(void)state;
	rig_start(rig, 0);
	for (size_t i = 0; i < ARRAY_LEN(useless); i++)
		ring_add(rig, RX_QUEUE, &useless[i], 1);

	struct link link = host_ask(false);

	for (size_t i = 0; i < ARRAY_LEN(useless); i++) {
		assert_true(ring_take(rig, RX_QUEUE, &used));
		assert_int_equal(used.len, 0);
	}
	guest_take_request(&link);
	fd_close(&link.peer);
}

static void a_corrupt_queue_ends_every_stream(void **state)
{
	struct link link = link_open();

	(void)state;
	ring_offer(rig, TX_QUEUE, UINT16_MAX);
	ring_kick(rig, TX_QUEUE);
	rig_settle(rig);
	assert_true(rig_needs_reset(rig));
	assert_ended(&link);
}

static void a_checkpoint_keeps_streams_and_leaves_ram_alone(void **state)
{
	struct link link = link_open();
	struct checkpoint saved;
	uint64_t written = 0;

	(void)state;
	rig_save(rig, &saved);
	peer_write(&link, &written, 10);

	struct link late = host_ask(false);

	rig_settle(rig);
	assert_memory_equal(rig->ram.host, saved.ram, rig->ram.size);
	virtio_resume(rig->dev);
	guest_take_request(&late);
	guest_expect(&link, VIRTIO_VSOCK_OP_RW);
	assert_carries_both_ways(&link);
	fd_close(&link.peer);
	fd_close(&late.peer);
	checkpoint_free(&saved);
}

static void expect_resets_of(const struct link *links, unsigned count)
{
	struct packet packet = {0};
	unsigned seen = 0;

	for (unsigned i = 0; i < count; i++) {
		assert_true(guest_receive(&packet));
		assert_int_equal(packet.header.op, VIRTIO_VSOCK_OP_RST);
		for (unsigned j = 0; j < count; j++)
			if (packet.header.src_port == links[j].host_port &&
			    packet.header.dst_port == links[j].guest_port)
				seen |= 1U << j;
	}
	assert_int_equal(seen, (1U << count) - 1);
}

static void a_load_resets_old_streams_ahead_of_a_new_one(void **state)
{
	struct link old[3] = {link_open()};
	struct checkpoint saved, saved_again;

	(void)state;
	old[1] = guest_dial(1000);
	old[2] = host_ask(false);
	guest_take_request(&old[2]);
	rig_save(rig, &saved);
	virtio_resume(rig->dev);

	struct link newer = link_open();

	rig_load(rig, &saved);
	assert_ended(&old[0]);
	assert_ended(&old[2]);
	assert_ended(&newer);
	virtio_vsock_dialled(rig->dev, guest.last_token, socket_for_device(&old[1].peer));
	assert_ended(&old[1]);
	rig_save(rig, &saved_again); /* with the resets still owed */

	for (int fresh = 0; fresh < 2; fresh++) {
		if (fresh) {
			vsock_recreate();
			rig_load(rig, &saved_again);
		}

		struct link link = host_ask(false);

		virtio_resume(rig->dev);
		expect_resets_of(old, ARRAY_LEN(old));
		guest_take_request(&link);
		assert_true(link.host_port > old[2].host_port);
		guest_send(&link, VIRTIO_VSOCK_OP_RESPONSE, 0);
		assert_carries_both_ways(&link);
		fd_close(&link.peer);
	}
	checkpoint_free(&saved);
	checkpoint_free(&saved_again);
}

static void resets_go_out_on_resume_with_no_other_traffic(void **state)
{
	struct link link = link_open();
	struct checkpoint saved;
	struct used used;

	(void)state;
	guest_expect_nothing();
	rig_save(rig, &saved);
	vsock_recreate();
	assert_ended(&link);
	rig_load(rig, &saved);
	virtio_resume(rig->dev);
	assert_true(ring_take(rig, RX_QUEUE, &used));
	assert_true(rig_interrupted(rig));
	checkpoint_free(&saved);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		VSOCK_TEST(the_host_may_write_and_close_before_the_guest_accepts),
		VSOCK_TEST(acceptance_is_announced_before_any_data),
		VSOCK_TEST(a_refusal_is_a_plain_end_of_file),
		VSOCK_TEST(a_host_that_gives_up_frees_its_stream),
		VSOCK_TEST(the_guest_dials_the_host),
		VSOCK_TEST(unanswered_dials_are_bounded_and_stale_tokens_are_harmless),
		VSOCK_TEST(streams_past_the_limit_are_refused),
		VSOCK_TEST(ten_thousand_streams_leave_no_descriptor_behind),
		VSOCK_TEST(packets_for_no_stream_are_refused_or_dropped),
		VSOCK_TEST(a_bad_packet_resets_only_its_own_stream),
		VSOCK_TEST(owed_resets_are_bounded_and_never_block_the_guest),
		VSOCK_TEST(useless_receive_buffers_come_back_empty),
		VSOCK_TEST(a_corrupt_queue_ends_every_stream),
		VSOCK_TEST(a_checkpoint_keeps_streams_and_leaves_ram_alone),
		VSOCK_TEST(a_load_resets_old_streams_ahead_of_a_new_one),
		VSOCK_TEST(resets_go_out_on_resume_with_no_other_traffic),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
