/* Packets and DNS messages, byte for byte. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>

#include "vmm/net/dns.h"
#include "vmm/net/packet.h"

/* The guest's transport checksums are zero, as if offloaded. The replies' were worked out apart. */
static const char syn4[] =
	"450000280000400040063ec8c0000002cb0071059c4001bbffffffff000000005002000000000000";
static const char reset4[] =
	"450000280000400040063ec8cb007105c000000201bb9c4000000000000000005014000015cd0000";
static const char udp4[] = "4500001f0000400040113ec6c0000002cb0071059c400035000b0000616263";
static const char udp_reply4[] = "4500001f0000400040113ec6cb007105c000000200359c40000b74e078797a";
static const char no_port4[] =
	"4500003b0000400040013ebacb007105c000000203039c19000000004500001f0000400040113ec6"
	"c0000002cb0071059c400035000b0000616263";
static const char ping4[] = "4500001c0000400040013ed9c0000002cb0071050800000000070001";
static const char prohibited4[] =
	"450000380000400040013ebdcb007105c0000002030df4ea000000004500001c0000400040013ed9"
	"c0000002cb0071050800000000070001";
static const char syn6[] =
	"6000000000140640fd766d6d00000000000000000000000220010db8000000000000000000000005"
	"9c4001bbffffffff000000005002000000000000";
static const char reset6[] =
	"600000000014064020010db8000000000000000000000005fd766d6d000000000000000000000002"
	"01bb9c4000000000000000005014000079310000";
static const char udp6[] =
	"60000000000b1140fd766d6d00000000000000000000000220010db8000000000000000000000005"
	"9c400035000b0000616263";
static const char udp_reply6[] =
	"60000000000b114020010db8000000000000000000000005fd766d6d000000000000000000000002"
	"00359c40000bd84478797a";
static const char no_port6[] =
	"60000000003b3a4020010db8000000000000000000000005fd766d6d000000000000000000000002"
	"0104fb0e0000000060000000000b1140fd766d6d00000000000000000000000220010db800000000"
	"00000000000000059c400035000b0000616263";
static const char ping6[] =
	"6000000000083a40fd766d6d00000000000000000000000220010db8000000000000000000000005"
	"8000000000070001";
static const char prohibited6[] =
	"6000000000383a4020010db8000000000000000000000005fd766d6d000000000000000000000002"
	"0101b2f2000000006000000000083a40fd766d6d00000000000000000000000220010db800000000"
	"00000000000000058000000000070001";

#define QUERY "123401000001000000000000"
#define A_TEST "0141047465737400" /* A.test */
#define IN_A "00010001"

static struct buf from_hex(const char *hex)
{
	struct buf out = {0};

	for (; *hex; hex += 2) {
		uint8_t byte = (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);

		buf_append(&out, &byte, 1);
	}
	return out;
}

static void assert_hex(const struct buf *bytes, const char *hex)
{
	SCOPED_BUF wanted = from_hex(hex);

	assert_int_equal(bytes->len, wanted.len);
	assert_memory_equal(bytes->data, wanted.data, wanted.len);
}

static struct packet packet_of(const struct buf *bytes)
{
	struct packet packet;

	assert_int_equal(packet_read_ip(buf_slice(bytes), &packet), 0);
	return packet;
}

static void replies_have_the_right_bytes(void **state)
{
	static const char *const rows[][3] = {
		{syn4, reset4},
		{syn6, reset6},
		{udp4, no_port4},
		{udp6, no_port6},
		{ping4, prohibited4},
		{ping6, prohibited6},
		{udp4, udp_reply4, "xyz"},
		{udp6, udp_reply6, "xyz"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		SCOPED_BUF bytes = from_hex(rows[i][0]);
		SCOPED_BUF body = from_hex("ff"); /* the writers append, at any alignment */
		SCOPED_BUF reply = {0};
		uint8_t protocol = PROTOCOL_UDP;

		buf_append(&bytes, "padding", 7);

		struct packet packet = packet_of(&bytes);

		assert_true(packet.opens);
		if (rows[i][2])
			packet_write_datagram(&body, &packet, slice_of_str(rows[i][2]));
		else
			protocol = packet_write_refusal(&body, &packet);
		packet_write_ip(&reply, &packet, protocol, body.len - 1);
		buf_append(&reply, body.data + 1, body.len - 1);
		assert_hex(&reply, rows[i][1]);
	}
}

static void a_segment_of_a_lost_connection_is_reset_at_its_ack(void **state)
{
	SCOPED_BUF bytes = from_hex(syn4);
	SCOPED_BUF reply = {0};

	(void)state;
	memcpy(bytes.data + 28, "\1\2\3\4\x50\x18", 6);

	struct packet packet = packet_of(&bytes);

	assert_false(packet.opens);
	assert_int_equal(packet_write_refusal(&reply, &packet), PROTOCOL_TCP);
	assert_memory_equal(reply.data + 4, "\1\2\3\4\0\0\0\0\x50\x04", 10);
}

struct change {
	const char *packet;
	size_t at;
	const char *hex;
};

static struct buf changed(const struct change *change)
{
	struct buf bytes = from_hex(change->packet);
	SCOPED_BUF patch = from_hex(change->hex);

	memcpy(bytes.data + change->at, patch.data, patch.len);
	return bytes;
}

static void resets_errors_and_crowds_get_no_answer(void **state)
{
	static const struct change rows[] = {
		{reset4, 0, "45"},      {no_port4, 0, "45"},    {no_port6, 0, "60"},
		{ping6, 40, "08"},      {udp4, 16, "e00000fb"}, {udp4, 16, "ffffffff"},
		{udp4, 12, "00000000"}, {syn4, 16, "00000000"}, {udp6, 24, "ff02"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		SCOPED_BUF bytes = changed(&rows[i]);
		struct packet packet = packet_of(&bytes);
		struct buf reply = {0};

		assert_int_equal(packet_write_refusal(&reply, &packet), 0);
		assert_int_equal(reply.len, 0);
	}
}

static void malformed_packets_and_later_fragments_are_refused(void **state)
{
	static const struct change rows[] = {
		{syn4, 0, "55"},
		{syn4, 0, "44"},
		{syn4, 0, "4f"},
		{syn4, 2, "0013"},
		{syn4, 6, "0001"},
		{syn4, 9, "2f"},
		{syn4, 32, "40"},
		{syn4, 32, "60"},
		{udp4, 24, "0007"},
		{ping4, 9, "3a"},
		{ping6, 6, "01"},
		{udp6, 6, "00"},
		{syn6, 24, "00000000000000000000ffff"},
	};
	struct packet packet;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		SCOPED_BUF bytes = changed(&rows[i]);

		assert_int_equal(packet_read_ip(buf_slice(&bytes), &packet), -EBADMSG);
	}
}

static void a_packet_cut_short_needs_only_its_headers(void **state)
{
	SCOPED_BUF bytes = from_hex(udp6);
	SCOPED_BUF extended = from_hex("2c00000000000000"
				       "1100000100000000"
				       "9c40003505dc0000616263");
	struct packet packet;

	(void)state;
	memcpy(bytes.data + 4, "\x05\xec\x00", 3); /* hop-by-hop options, then a first fragment */
	bytes.len = 40;
	buf_append(&bytes, extended.data, extended.len);
	for (size_t len = 0; len <= bytes.len; len++)
		assert_int_equal(packet_read_ip((struct slice){bytes.data, len}, &packet),
				 len < 64 ? -EBADMSG : 0);
	assert_string_equal(endpoint_format(&packet.to).text, "[2001:db8::5]:53");
	assert_int_equal(packet.payload.len, 3);
	bytes.data[50] = 1;
	assert_int_equal(packet_read_ip(buf_slice(&bytes), &packet), -EBADMSG);
}

static struct dns_question question_of(const char *hex, int rc)
{
	SCOPED_BUF bytes = from_hex(hex);
	struct dns_question question;

	assert_int_equal(dns_read_question(buf_slice(&bytes), &question), rc);
	return question;
}

static void only_plain_questions_have_a_name(void **state)
{
	static const char *const nameless[] = {
		QUERY "06612e7465737400" IN_A,   /* a dot inside a label */
		QUERY "016105746573742e00" IN_A, /* and at the end of one */
		QUERY "026100047465737400" IN_A, /* a NUL */
		QUERY "03313237013100" IN_A,     /* 127.1 */
		QUERY "00" IN_A,                 /* the root */
		QUERY A_TEST "00010003",         /* another class */
	};
	static const char *const malformed[] = {
		QUERY,
		QUERY "c00c" IN_A,
		QUERY "0541",
		QUERY A_TEST "000100",
		"123481000001000000000000" A_TEST IN_A,
		"123429000001000000000000" A_TEST IN_A,
		"123401000002000000000000" A_TEST IN_A A_TEST IN_A,
	};

	(void)state;
	assert_string_equal(question_of(QUERY A_TEST IN_A, 0).name.text, "a.test");
	for (size_t i = 0; i < ARRAY_LEN(nameless); i++)
		assert_string_equal(question_of(nameless[i], 0).name.text, "");
	for (size_t i = 0; i < ARRAY_LEN(malformed); i++)
		question_of(malformed[i], -EBADMSG);
}

static void a_name_takes_up_to_255_bytes(void **state)
{
	(void)state;
	for (uint8_t last = 61; last <= 62; last++) {
		uint8_t message[12 + 256 + 4] = {[5] = 1};
		struct dns_question question;

		memset(message + 12, 'a', 193 + (size_t)last);
		message[12] = message[76] = message[140] = 63;
		message[204] = last;
		message[209 + last] = 1;
		assert_int_equal(
			dns_read_question((struct slice){message, sizeof(message)}, &question),
			last == 61 ? 0 : -EBADMSG);
		assert_int_equal(strlen(question.name.text), last == 61 ? 253 : 0);
	}
}

static void answers_echo_the_question(void **state)
{
	struct dns_question question = question_of(QUERY A_TEST IN_A, 0);
	struct address address = address_of("192.0.2.1");
	SCOPED_BUF theirs = from_hex("9999808300010000000100000161045445535400" IN_A "c00c");
	SCOPED_BUF out = {0};

	(void)state;
	dns_write_reply(&out, &question, DNS_NO_ERROR, &address, 1, 60);
	assert_hex(&out, "123481800001000100000000" A_TEST IN_A "c00c" IN_A "0000003c0004c0000201");
	out.len = 0;
	assert_int_equal(dns_adopt_reply(&out, &question, buf_slice(&theirs)), 0);
	assert_hex(&out, "123481830001000000010000" A_TEST IN_A "c00c");
	for (size_t at = 12; at < question.echo_len; at++) {
		theirs.data[at] ^= 2;
		assert_int_equal(dns_adopt_reply(&out, &question, buf_slice(&theirs)), -EBADMSG);
		theirs.data[at] ^= 2;
	}
	assert_string_equal(dns_type_format(DNS_AAAA).text, "AAAA");
	assert_string_equal(dns_type_format(65).text, "TYPE65");
}

static void a_long_answer_asks_for_tcp_unless_edns_has_room(void **state)
{
	struct dns_question plain = question_of(QUERY A_TEST "001c0001", 0);
	struct dns_question roomy = question_of("123401000001000000000001" A_TEST "001c0001"
						"0000291000000000000000",
						0);
	struct address addresses[18] = {0};
	SCOPED_BUF out = {0};

	(void)state;
	assert_int_equal(roomy.room, 1232);
	dns_write_reply(&out, &roomy, DNS_NO_ERROR, addresses, 18, 1);
	dns_fit_datagram(&out, &roomy);
	assert_int_equal(out.len, 24 + 18 * 28);
	dns_fit_datagram(&out, &plain);
	assert_hex(&out, "123483800001000000000000" A_TEST "001c0001");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(replies_have_the_right_bytes),
		cmocka_unit_test(a_segment_of_a_lost_connection_is_reset_at_its_ack),
		cmocka_unit_test(resets_errors_and_crowds_get_no_answer),
		cmocka_unit_test(malformed_packets_and_later_fragments_are_refused),
		cmocka_unit_test(a_packet_cut_short_needs_only_its_headers),
		cmocka_unit_test(only_plain_questions_have_a_name),
		cmocka_unit_test(a_name_takes_up_to_255_bytes),
		cmocka_unit_test(answers_echo_the_question),
		cmocka_unit_test(a_long_answer_asks_for_tcp_unless_edns_has_room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
