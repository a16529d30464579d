/* What a card with no tap answers and reports. */
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "tests/unit/net_driver.h"
#include "vmm/net/packet.h"

#define GUEST_PORT 40000
#define SERVER "203.0.113.5"

static const uint8_t question[] = "\x12\x34\1\0\0\1\0\0\0\0\0\0\7Example\3com\0\0\1\0\1";

static void queue_packet(const char *to, uint8_t protocol, struct slice transport)
{
	struct ethhdr link = {.h_source = {2, 1}, .h_dest = {2, 2}, .h_proto = htons(ETH_P_IP)};
	struct iphdr ip = {.version = 4,
			   .ihl = 5,
			   .tot_len = htons(sizeof(ip) + transport.len),
			   .protocol = protocol};
	SCOPED_BUF frame = {0};

	memcpy(&ip.saddr, address_of(NET_GUEST_V4).bytes + ADDRESS_V4_OFFSET, 4);
	memcpy(&ip.daddr, address_of(to).bytes + ADDRESS_V4_OFFSET, 4);
	buf_append(&frame, &(struct virtio_net_hdr_v1){0}, NET_HEADER_BYTES);
	buf_append(&frame, &link, sizeof(link));
	buf_append(&frame, &ip, sizeof(ip));
	buf_append(&frame, transport.data, transport.len);
	card_queue(frame.data, frame.len);
}

static void queue_segment(const char *to, uint8_t flags)
{
	struct tcphdr tcp = {.th_sport = htons(GUEST_PORT),
			     .th_dport = htons(443),
			     .th_off = 5,
			     .th_flags = flags};

	queue_packet(to, PROTOCOL_TCP, (struct slice){(uint8_t *)&tcp, sizeof(tcp)});
}

static void queue_question(uint16_t port)
{
	struct udphdr udp = {.uh_sport = htons(GUEST_PORT),
			     .uh_dport = htons(port),
			     .uh_ulen = htons(sizeof(udp) + sizeof(question) - 1)};
	SCOPED_BUF datagram = {0};

	buf_append(&datagram, &udp, sizeof(udp));
	buf_append(&datagram, question, sizeof(question) - 1);
	queue_packet(SERVER, PROTOCOL_UDP, buf_slice(&datagram));
}

static struct packet take_answer(struct buf *frame, uint8_t protocol)
{
	struct packet packet;

	assert_true(card_take(frame));
	assert_memory_equal(frame->data + NET_HEADER_BYTES, "\2\1\0\0\0\0\2\2\0\0\0\0\x08\0",
			    ETH_HLEN);
	assert_int_equal(packet_read_ip((struct slice){frame->data + NET_SHORTEST_FRAME,
						       frame->len - NET_SHORTEST_FRAME},
					&packet),
			 0);
	assert_int_equal(packet.protocol, protocol);
	assert_string_equal(address_format(&packet.to.address).text, NET_GUEST_V4);
	assert_false(card.answered_before_report);
	return packet;
}

static void take_reset(void)
{
	SCOPED_BUF frame = {0};
	struct packet packet = take_answer(&frame, PROTOCOL_TCP);

	assert_true(packet.transport.data[offsetof(struct tcphdr, th_flags)] & TH_RST);
	assert_int_equal(packet.to.port, GUEST_PORT);
}

static void a_lookup_at_any_server_finds_no_such_name(void **state)
{
	SCOPED_BUF frame = {0};

	(void)state;
	card_post_buffers(1);
	queue_question(DNS_PORT);
	assert_int_equal(card_flush(), 1);

	struct slice reply = take_answer(&frame, PROTOCOL_UDP).payload;

	assert_memory_equal(reply.data, question, 2);
	assert_int_equal(reply.data[3] & 15, DNS_NO_SUCH_NAME);
	assert_int_equal(card.last_event.kind, NET_LOOKUP);
	assert_int_equal(card.last_event.verdict, NET_DENIED);
	assert_int_equal(card.last_event.record_type, DNS_A);
	assert_string_equal(card.last_event.fix, "example.com");
}

static void openings_are_refused_and_reported_as_the_host_spells_them(void **state)
{
	SCOPED_BUF frame = {0};

	(void)state;
	card_post_buffers(2);
	queue_segment("240.0.0.1", TH_SYN);
	assert_int_equal(card_flush(), 1);
	take_reset();
	assert_int_equal(card.last_event.kind, NET_CONNECTION);
	assert_string_equal(card.last_event.fix, "127.0.0.1:443");

	queue_question(123);
	assert_int_equal(card_flush(), 1);
	take_answer(&frame, PROTOCOL_ICMP);
	assert_int_equal(card.last_event.protocol, PROTOCOL_UDP);
	assert_string_equal(card.last_event.fix, SERVER ":123");
}

static void only_a_stale_segment_gets_an_answer_and_none_a_report(void **state)
{
	static const uint8_t zeros[NET_LONGEST_FRAME + 1];
	const size_t sizes[] = {0, 1, NET_HEADER_BYTES, NET_SHORTEST_FRAME, 100, sizeof(zeros)};
	SCOPED_BUF frame = {0};

	(void)state;
	card_post_buffers(4);
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
		card_queue(zeros, sizes[i]);
	queue_segment(SERVER, TH_RST);
	queue_segment(SERVER, TH_ACK);
	assert_int_equal(card_flush(), ARRAY_LEN(sizes) + 2);
	take_reset();
	assert_false(card_take(&frame));
	assert_int_equal(card.events, 0);
}

static void a_refusal_waits_for_a_buffer_even_over_a_checkpoint(void **state)
{
	struct checkpoint saved;

	(void)state;
	queue_segment(SERVER, TH_SYN);
	assert_int_equal(card_flush(), 0);
	rig_save(&card.rig, &saved);
	rig_load(&card.rig, &saved);
	virtio_resume(card.rig.dev);
	card_post_buffers(1);
	take_reset();
	assert_int_equal(card.events, 1);
	checkpoint_free(&saved);
}

static void a_flood_is_all_refused_and_the_excess_is_counted(void **state)
{
	struct net_card *device = CONTAINER_OF(card.rig.dev, struct net_card, dev);

	(void)state;
	card_post_buffers(NET_QUEUE_SIZE);
	for (unsigned i = 0; i < NET_QUEUE_SIZE; i++)
		queue_segment(SERVER, TH_SYN);
	assert_int_equal(card_flush(), NET_QUEUE_SIZE);
	while (device->report_timer.busy)
		loop_run_once(card.rig.env.loop, 0);
	assert_int_equal(card.last_event.kind, NET_DROPPED);
	assert_int_equal(card.events - 1 + card.last_event.count, NET_QUEUE_SIZE);
	card.answered_before_report = false;
	for (unsigned i = 0; i < NET_QUEUE_SIZE; i++)
		take_reset();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CARD_TEST(a_lookup_at_any_server_finds_no_such_name),
		CARD_TEST(openings_are_refused_and_reported_as_the_host_spells_them),
		CARD_TEST(only_a_stale_segment_gets_an_answer_and_none_a_report),
		CARD_TEST(a_refusal_waits_for_a_buffer_even_over_a_checkpoint),
		CARD_TEST(a_flood_is_all_refused_and_the_excess_is_counted),
	};

	return run_on_backends(tests, ARRAY_LEN(tests));
}
