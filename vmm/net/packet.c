#include "vmm/net/packet.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include "vmm/net/scan.h"
#include "vmm/net/wire.h"

#define V4_HEADER_BYTES 20
#define V6_HEADER_BYTES 40
#define V6_EXTENSION_UNIT 8
#define V6_FRAGMENT_OFFSET_MASK 0xfff8
#define TCP_HEADER_BYTES 20
#define UDP_HEADER_BYTES 8
#define ICMP_HEADER_BYTES 8
#define QUOTED_BYTES 64 /* of the refused transport: Linux needs 8 to find the socket */
#define HOP_LIMIT 64

/* Offsets in the transport headers. */
enum {
	TCP_SEQUENCE_AT = 4,
	TCP_ACK_AT = 8,
	TCP_WORDS_AT = 12,
	TCP_FLAGS_AT = 13,
	TCP_SUM_AT = 16
};
enum {
	UDP_LENGTH_AT = 4,
	UDP_SUM_AT = 6,
	ICMP_SUM_AT = 2
};

static size_t tcp_header_bytes(const uint8_t *header)
{
	return (size_t)(header[TCP_WORDS_AT] >> 4) * 4;
}

static int read_tcp(struct packet *packet)
{
	const uint8_t *header = packet->transport.data;

	if (packet->transport.len < TCP_HEADER_BYTES ||
	    tcp_header_bytes(header) < TCP_HEADER_BYTES ||
	    tcp_header_bytes(header) > packet->transport.len)
		return -EBADMSG;
	packet->sequence = wire_load32(header + TCP_SEQUENCE_AT);
	packet->opens = (header[TCP_FLAGS_AT] & (TH_SYN | TH_ACK | TH_RST)) == TH_SYN;
	return 0;
}

static int read_udp(struct packet *packet)
{
	struct slice datagram = packet->transport;

	if (datagram.len < UDP_HEADER_BYTES ||
	    wire_load16(datagram.data + UDP_LENGTH_AT) < UDP_HEADER_BYTES)
		return -EBADMSG;
	datagram.len = min_u64(datagram.len, wire_load16(datagram.data + UDP_LENGTH_AT));
	packet->payload = scan_from(datagram, UDP_HEADER_BYTES);
	packet->opens = true;
	return 0;
}

int packet_read_transport(struct packet *packet)
{
	const uint8_t *header = packet->transport.data;

	packet->from.port = packet->to.port = 0;
	packet->payload = (struct slice){header, 0};
	packet->opens = false;
	packet->sequence = 0;
	if (packet->protocol == PROTOCOL_ICMP && packet->transport.len >= ICMP_HEADER_BYTES) {
		packet->opens = header[0] == (packet->is_v4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST);
		return 0;
	}
	if (packet->protocol != PROTOCOL_TCP && packet->protocol != PROTOCOL_UDP)
		return -EBADMSG;
	if (packet->protocol == PROTOCOL_TCP ? read_tcp(packet) : read_udp(packet))
		return -EBADMSG;
	packet->from.port = wire_load16(header);
	packet->to.port = wire_load16(header + 2);
	return 0;
}

static int read_v4(struct slice bytes, struct packet *packet)
{
	size_t header_len = (size_t)(bytes.data[0] & 0xf) * 4;

	if (header_len < V4_HEADER_BYTES || bytes.len < header_len)
		return -EBADMSG;
	bytes.len = min_u64(bytes.len, wire_load16(bytes.data + 2));
	if (bytes.len < header_len || wire_load16(bytes.data + 6) & IP_OFFMASK)
		return -EBADMSG;
	packet->is_v4 = true;
	packet->protocol = bytes.data[9];
	packet->from.address = address_of_v4(bytes.data + 12);
	packet->to.address = address_of_v4(bytes.data + 16);
	packet->transport = scan_from(bytes, header_len);
	return 0;
}

/* Returns the protocol that follows them, or -EBADMSG. */
static int skip_extensions(struct slice *rest, uint8_t next)
{
	while (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS ||
	       next == IPPROTO_FRAGMENT) {
		size_t len = V6_EXTENSION_UNIT;

		if (rest->len < len)
			return -EBADMSG;
		if (next != IPPROTO_FRAGMENT)
			len += (size_t)rest->data[1] * V6_EXTENSION_UNIT;
		else if (wire_load16(rest->data + 2) & V6_FRAGMENT_OFFSET_MASK)
			return -EBADMSG;
		if (rest->len < len)
			return -EBADMSG;
		next = rest->data[0];
		*rest = scan_from(*rest, len);
	}
	return next;
}

static int read_v6(struct slice bytes, struct packet *packet)
{
	if (bytes.len < V6_HEADER_BYTES)
		return -EBADMSG;
	memcpy(packet->from.address.bytes, bytes.data + 8, sizeof(struct address));
	memcpy(packet->to.address.bytes, bytes.data + 24, sizeof(struct address));
	/* A mapped address has no place on a link, and would pass for IPv4 from here on. */
	if (address_is_v4(&packet->from.address) || address_is_v4(&packet->to.address))
		return -EBADMSG;
	packet->transport = scan_from(bytes, V6_HEADER_BYTES);
	packet->transport.len = min_u64(packet->transport.len, wire_load16(bytes.data + 4));

	int protocol = skip_extensions(&packet->transport, bytes.data[6]);

	if (protocol < 0 || protocol == IPPROTO_ICMP)
		return -EBADMSG;
	packet->protocol = protocol == IPPROTO_ICMPV6 ? PROTOCOL_ICMP : (uint8_t)protocol;
	return 0;
}

int packet_read_ip(struct slice bytes, struct packet *packet)
{
	int version = bytes.len ? bytes.data[0] >> 4 : 0;

	*packet = (struct packet){0};
	if (version != 4 && version != 6)
		return -EBADMSG;
	if (version == 4 ? read_v4(bytes, packet) : read_v6(bytes, packet))
		return -EBADMSG;
	return packet_read_transport(packet);
}

static uint64_t sum_of(const uint8_t *bytes, size_t len)
{
	uint64_t sum = len % 2 ? (uint64_t)bytes[len - 1] << 8 : 0;

	for (size_t i = 0; i + 1 < len; i += 2)
		sum += wire_load16(bytes + i);
	return sum;
}

static uint16_t checksum_of(uint64_t sum)
{
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)~sum;
}

static uint8_t protocol_number(const struct packet *packet, uint8_t protocol)
{
	return protocol == PROTOCOL_ICMP && !packet->is_v4 ? IPPROTO_ICMPV6 : protocol;
}

/* Fills in the checksum of the reply that runs from `start` to the end of `out`. */
static void seal(struct buf *out, size_t start, const struct packet *asked, uint8_t protocol)
{
	if (out->failed)
		return;

	uint8_t *reply = out->data + start;
	size_t len = out->len - start;
	size_t skipped = asked->is_v4 ? ADDRESS_V4_OFFSET : 0;
	uint64_t sum = sum_of(reply, len);

	if (protocol != PROTOCOL_ICMP || !asked->is_v4)
		sum += sum_of(asked->from.address.bytes + skipped,
			      sizeof(struct address) - skipped) +
		       sum_of(asked->to.address.bytes + skipped, sizeof(struct address) - skipped) +
		       protocol_number(asked, protocol) + len;

	uint16_t checksum = checksum_of(sum);

	if (protocol == PROTOCOL_UDP) /* where zero means "none" */
		wire_store16(reply + UDP_SUM_AT, checksum ? checksum : UINT16_MAX);
	else
		wire_store16(reply + (protocol == PROTOCOL_TCP ? TCP_SUM_AT : ICMP_SUM_AT),
			     checksum);
}

/* The IP header that `len` bytes of this very packet would have. */
static void write_header(struct buf *out, const struct packet *packet, size_t len)
{
	uint8_t header[V6_HEADER_BYTES] = {0};

	if (!packet->is_v4) {
		header[0] = 6 << 4;
		wire_store16(header + 4, len);
		header[6] = protocol_number(packet, packet->protocol);
		header[7] = HOP_LIMIT;
		memcpy(header + 8, packet->from.address.bytes, sizeof(struct address));
		memcpy(header + 24, packet->to.address.bytes, sizeof(struct address));
		buf_append(out, header, V6_HEADER_BYTES);
		return;
	}
	header[0] = 4 << 4 | V4_HEADER_BYTES / 4;
	wire_store16(header + 2, V4_HEADER_BYTES + len);
	wire_store16(header + 6, IP_DF);
	header[8] = HOP_LIMIT;
	header[9] = packet->protocol;
	memcpy(header + 12, packet->from.address.bytes + ADDRESS_V4_OFFSET, 4);
	memcpy(header + 16, packet->to.address.bytes + ADDRESS_V4_OFFSET, 4);
	wire_store16(header + 10, checksum_of(sum_of(header, V4_HEADER_BYTES)));
	buf_append(out, header, V4_HEADER_BYTES);
}

void packet_write_ip(struct buf *out, const struct packet *asked, uint8_t protocol, size_t len)
{
	struct packet reply = {
		.protocol = protocol,
		.from = asked->to,
		.to = asked->from,
		.is_v4 = asked->is_v4,
	};

	out->failed |= len > UINT16_MAX - (asked->is_v4 ? V4_HEADER_BYTES : 0U);
	write_header(out, &reply, len);
}

void packet_write_datagram(struct buf *out, const struct packet *asked, struct slice payload)
{
	uint8_t header[UDP_HEADER_BYTES] = {0};
	size_t start = out->len;

	out->failed |= payload.len > UINT16_MAX - sizeof(header);
	wire_store16(header, asked->to.port);
	wire_store16(header + 2, asked->from.port);
	wire_store16(header + UDP_LENGTH_AT, sizeof(header) + payload.len);
	buf_append(out, header, sizeof(header));
	buf_append(out, payload.data, payload.len);
	seal(out, start, asked, PROTOCOL_UDP);
}

/* As RFC 9293, 3.10.7.1, has a closed port answer. */
static uint8_t write_reset(struct buf *out, const struct packet *refused)
{
	const uint8_t *segment = refused->transport.data;
	uint8_t flags = segment[TCP_FLAGS_AT];
	uint8_t header[TCP_HEADER_BYTES] = {[TCP_WORDS_AT] = TCP_HEADER_BYTES / 4 << 4};

	if (flags & TH_RST)
		return 0;
	wire_store16(header, refused->to.port);
	wire_store16(header + 2, refused->from.port);
	if (flags & TH_ACK) {
		memcpy(header + TCP_SEQUENCE_AT, segment + TCP_ACK_AT, 4);
		header[TCP_FLAGS_AT] = TH_RST;
	} else {
		size_t len = refused->transport.len - tcp_header_bytes(segment) +
			     !!(flags & TH_SYN) + !!(flags & TH_FIN);

		wire_store32(header + TCP_ACK_AT, refused->sequence + (uint32_t)len);
		header[TCP_FLAGS_AT] = TH_RST | TH_ACK;
	}
	buf_append(out, header, sizeof(header));
	return PROTOCOL_TCP;
}

static uint8_t write_unreachable(struct buf *out, const struct packet *refused)
{
	uint8_t header[ICMP_HEADER_BYTES] = {refused->is_v4 ? ICMP_DEST_UNREACH
							    : ICMP6_DST_UNREACH};

	if (!refused->opens)
		return 0;
	if (refused->protocol == PROTOCOL_UDP)
		header[1] = refused->is_v4 ? ICMP_PORT_UNREACH : ICMP6_DST_UNREACH_NOPORT;
	else
		header[1] = refused->is_v4 ? ICMP_PKT_FILTERED : ICMP6_DST_UNREACH_ADMIN;
	buf_append(out, header, sizeof(header));
	write_header(out, refused, refused->transport.len);
	buf_append(out, refused->transport.data, min_u64(refused->transport.len, QUOTED_BYTES));
	return PROTOCOL_ICMP;
}

/* Not unspecified, multicast or broadcast. */
static bool is_one_host(const struct address *address)
{
	static const struct address unspecified;
	uint32_t v4 = wire_load32(address->bytes + ADDRESS_V4_OFFSET);

	if (address_is_v4(address))
		return v4 != INADDR_ANY && v4 != INADDR_BROADCAST && !IN_MULTICAST(v4);
	return address->bytes[0] != 0xff && !address_equal(address, &unspecified);
}

uint8_t packet_write_refusal(struct buf *out, const struct packet *refused)
{
	size_t start = out->len;

	if (!is_one_host(&refused->from.address) || !is_one_host(&refused->to.address))
		return 0;

	uint8_t protocol = refused->protocol == PROTOCOL_TCP ? write_reset(out, refused)
							     : write_unreachable(out, refused);

	if (protocol)
		seal(out, start, refused, protocol);
	return protocol;
}
