/*
 * The guest's side of the gateway: a network namespace with only the tap, where every address is
 * local and nothing listens. So the guest's packets lead nowhere, and the kernel completes no
 * handshake of its own accord. Raw sockets show each SYN and datagram. To let a connection through,
 * the gateway connects to the guest from the address that it asked for, and the two SYNs cross
 * (RFC 9293 section 3.5, simultaneous open). That takes no netfilter, and no privilege.
 */
#pragma once

#include "tools/gateway/watch.h"
#include "vmm/net/packet.h"

/* TCP, UDP and ICMP, for IPv4 and then IPv6. */
#define WIRE_PROTOCOLS 3
#define WIRE_SOCKETS (2 * WIRE_PROTOCOLS)

struct wire;
typedef void wire_packet_fn(struct wire *wire, const struct packet *opening);

struct wire {
	int tap; /* until the keeper has it */
	bool has_v6;
	struct address guest_v4, guest_v6;
	struct wire_socket {
		struct watch watch;
		struct wire *wire;
		uint8_t protocol;
		bool is_v4;
	} raw[WIRE_SOCKETS];
	wire_packet_fn *on_packet;
};

/* namespace.c. Moves this process into the new namespace, and needs CAP_NET_ADMIN there. */
MUST_CHECK int wire_enter_namespace(struct wire *wire, struct err *err);
/* What the raw sockets send carries this, and so passes the tap's filter. */
#define WIRE_MARK 1

/* wire.c. The first needs CAP_NET_RAW; the others work in the jail. */
MUST_CHECK int wire_open(struct wire *wire, int epoll, wire_packet_fn *on_packet, struct err *err);
void wire_refuse(struct wire *wire, const struct packet *opening);
void wire_reply(struct wire *wire, const struct packet *datagram, struct slice payload);
/* Returns a socket that is connecting to the sender of a SYN. */
MUST_CHECK int wire_meet(const struct packet *syn);
