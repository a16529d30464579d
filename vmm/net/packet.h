/* The few packets that are read or made outside a kernel: first SYNs, datagrams and refusals. */
#pragma once

#include "vmm/net/address.h"

/* From the guest. It borrows the bytes that it was read from. */
struct packet {
	uint8_t protocol; /* PROTOCOL_ICMP also stands for ICMPv6 */
	struct endpoint from, to;
	bool is_v4;
	struct slice transport; /* the header of TCP, UDP or ICMP, and what follows it */
	struct slice payload;   /* of UDP */
	bool opens;             /* a SYN with no ACK or RST, any datagram, or an echo request */
	uint32_t sequence;      /* of TCP */
};

/* Given protocol, is_v4, transport and both addresses, fills in the rest. 0 or -EBADMSG. */
MUST_CHECK int packet_read_transport(struct packet *packet);
/* From its IP header on. -EBADMSG also for other protocols, and fragments after the first. */
MUST_CHECK int packet_read_ip(struct slice bytes, struct packet *packet);

/*
 * Each appends a transport header with its checksum, and what follows it, to go from the packet's
 * `to` back to its `from`.
 */
void packet_write_datagram(struct buf *out, const struct packet *asked, struct slice payload);
/* A reset for TCP, "port unreachable" for UDP, "prohibited" for an echo request. Returns the
 * protocol of what it wrote, or 0 for a packet that deserves no answer. */
uint8_t packet_write_refusal(struct buf *out, const struct packet *refused);
/* Appends the IP header that goes before `len` bytes from one of those two. */
void packet_write_ip(struct buf *out, const struct packet *asked, uint8_t protocol, size_t len);
