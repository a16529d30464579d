/* A refusal goes back to its sender with a right checksum, and is never refused in turn. */
#include <netinet/in.h>

#include "tests/fuzz/fuzz.h"
#include "vmm/net/packet.h"

static uint64_t sum_of(const uint8_t *bytes, size_t len)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < len; i++)
		sum += (uint64_t)bytes[i] << (i % 2 ? 0 : 8);
	return sum;
}

static void check_reply(const struct packet *asked, uint8_t protocol, const struct buf *body)
{
	SCOPED_BUF bytes = {0};
	SCOPED_BUF answer = {0};
	struct packet reply;
	uint64_t sum = sum_of(body->data, body->len);

	packet_write_ip(&bytes, asked, protocol, body->len);
	check(!asked->is_v4 || sum_of(bytes.data, bytes.len) % UINT16_MAX == 0);
	/* The ffff of a mapped address counts as zero. */
	if (protocol != PROTOCOL_ICMP || !asked->is_v4)
		sum += sum_of(asked->from.address.bytes, 16) + sum_of(asked->to.address.bytes, 16) +
		       (protocol == PROTOCOL_ICMP ? IPPROTO_ICMPV6 : protocol) + body->len;
	check(sum % UINT16_MAX == 0);
	buf_append(&bytes, body->data, body->len);
	check(!packet_read_ip(buf_slice(&bytes), &reply) && reply.protocol == protocol);
	check(address_equal(&reply.to.address, &asked->from.address));
	check(protocol == PROTOCOL_ICMP || reply.to.port == asked->from.port);
	check(protocol == PROTOCOL_UDP || !packet_write_refusal(&answer, &reply));
}

void fuzz_one(struct slice input)
{
	SCOPED_BUF body = {0};
	struct packet packet;

	if (packet_read_ip(input, &packet))
		return;

	uint8_t protocol = packet_write_refusal(&body, &packet);

	check(!protocol == !body.len);
	if (protocol)
		check_reply(&packet, protocol, &body);
	if (packet.protocol != PROTOCOL_UDP)
		return;
	body.len = 0;
	packet_write_datagram(&body, &packet, packet.payload);
	check_reply(&packet, PROTOCOL_UDP, &body);
}

void fuzz_seeds(void)
{
	static const uint8_t protocols[] = {PROTOCOL_TCP, PROTOCOL_UDP, PROTOCOL_ICMP};
	struct buf seed = {0};

	for (int v4 = 0; v4 < 2; v4++) {
		/* It reads as a SYN, a datagram and an echo request alike. */
		uint8_t transport[24] = {v4 ? 8 : 128, [3] = 53, [5] = 24, [12] = 0x50, 0x02};
		struct packet ends = {.is_v4 = v4};

		ends.from.address = address_of(v4 ? "192.0.2.1" : "2001:db8::1");
		ends.to.address = address_of(v4 ? "192.0.2.2" : "2001:db8::2");
		for (size_t i = 0; i < ARRAY_LEN(protocols); i++) {
			packet_write_ip(&seed, &ends, protocols[i], sizeof(transport));
			buf_append(&seed, transport, sizeof(transport));
			seed_add(&seed);
		}
	}
}
