#include "tools/gateway/wire.h"

#include <linux/filter.h>
#include <netinet/tcp.h>

#include "tools/gateway/sockets.h"
#include "vmm/base/fd.h"

#define PACKETS_PER_TURN 32
#define BACKLOG_BYTES (1 * MIB)

union packet_info {
	struct cmsghdr header;
	uint8_t room[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

/* IPv6 gives no header, but the addresses beside the bytes. */
static int read_v6(const struct msghdr *message, struct slice bytes, struct packet *packet)
{
	const struct sockaddr_in6 *from = message->msg_name;
	const struct cmsghdr *to = CMSG_FIRSTHDR(message);

	if (!to)
		return -EBADMSG;
	memcpy(&packet->from.address, &from->sin6_addr, sizeof(struct address));
	memcpy(&packet->to.address, CMSG_DATA(to), sizeof(struct address));
	packet->transport = bytes;
	return address_is_v4(&packet->to.address) ? -EBADMSG : packet_read_transport(packet);
}

static void take_packets(struct watch *watch, uint32_t events)
{
	static uint8_t bytes[UINT16_MAX];
	const struct wire_socket *raw = CONTAINER_OF(watch, struct wire_socket, watch);
	struct wire *wire = raw->wire;

	(void)events;
	for (int i = 0; i < PACKETS_PER_TURN; i++) {
		struct sockaddr_in6 from;
		union packet_info info;
		struct iovec part = {bytes, sizeof(bytes)};
		struct msghdr message = {&from, sizeof(from), &part, 1, &info, sizeof(info), 0};
		struct packet packet = {.protocol = raw->protocol};
		ssize_t n = recvmsg(watch->fd, &message, 0);

		if (n < 0)
			return;

		struct slice got = {bytes, (size_t)n};
		int rc =
			raw->is_v4 ? packet_read_ip(got, &packet) : read_v6(&message, got, &packet);

		if (!rc && packet.opens &&
		    address_equal(&packet.from.address,
				  raw->is_v4 ? &wire->guest_v4 : &wire->guest_v6))
			wire->on_packet(wire, &packet);
	}
}

static int keep_only_first_syns(int fd, bool is_v4)
{
	struct sock_filter steps[] = {
		BPF_STMT(is_v4 ? BPF_LDX | BPF_B | BPF_MSH : BPF_LDX | BPF_IMM, 0),
		BPF_STMT(BPF_LD | BPF_B | BPF_IND, 13),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, TH_SYN | TH_ACK | TH_RST),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TH_SYN, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog filter = {ARRAY_LEN(steps), steps};

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) ? -errno : 0;
}

static int open_raw(struct wire_socket *raw, int epoll)
{
	int protocol =
		raw->protocol == PROTOCOL_ICMP && !raw->is_v4 ? IPPROTO_ICMPV6 : raw->protocol;
	int fd = socket(raw->is_v4 ? AF_INET : AF_INET6, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC,
			protocol);
	int rc = fd < 0 ? -errno : socket_set(fd, SOL_SOCKET, SO_MARK, WIRE_MARK);

	raw->watch = (struct watch){fd, take_packets};
	if (!rc)
		rc = socket_set(fd, SOL_SOCKET, SO_RCVBUF, BACKLOG_BYTES);
	if (!rc && !raw->is_v4 && !(rc = socket_set(fd, SOL_IPV6, IPV6_RECVPKTINFO, 1)))
		rc = socket_set(fd, SOL_IPV6, IPV6_FREEBIND, 1);
	if (!rc && raw->protocol == PROTOCOL_TCP)
		rc = keep_only_first_syns(fd, raw->is_v4);
	return rc ? rc : watch_set(epoll, &raw->watch, EPOLLIN);
}

int wire_open(struct wire *wire, int epoll, wire_packet_fn *on_packet, struct err *err)
{
	static const uint8_t protocols[WIRE_PROTOCOLS] = {PROTOCOL_TCP, PROTOCOL_UDP,
							  PROTOCOL_ICMP};
	int rc = 0;

	wire->on_packet = on_packet;
	for (size_t i = 0; !rc && i < (wire->has_v6 ? WIRE_SOCKETS : WIRE_PROTOCOLS); i++) {
		wire->raw[i] = (struct wire_socket){.wire = wire,
						    .protocol = protocols[i % WIRE_PROTOCOLS],
						    .is_v4 = i < WIRE_PROTOCOLS};
		rc = open_raw(&wire->raw[i], epoll);
	}
	return rc ? err_sys(err, rc, "cannot listen to the guest's tap") : 0;
}

/* What cannot be sent is lost, as on any network. */
static void send_back(struct wire *wire, const struct packet *asked, uint8_t protocol,
		      const struct buf *bytes)
{
	struct socket_address to = socket_address_of(&(struct endpoint){asked->from.address, 0});
	struct socket_address from = socket_address_of(&asked->to);
	struct in_pktinfo v4 = {.ipi_spec_dst = from.v4.sin_addr};
	struct in6_pktinfo v6 = {.ipi6_addr = from.v6.sin6_addr};
	size_t len = asked->is_v4 ? sizeof(v4) : sizeof(v6);
	union packet_info info = {.room = {0}};
	struct iovec part = {bytes->data, bytes->len};
	struct msghdr message = {&to.any, to.len, &part, 1, &info, CMSG_SPACE(len), 0};

	info.header.cmsg_len = CMSG_LEN(len);
	info.header.cmsg_level = asked->is_v4 ? SOL_IP : SOL_IPV6;
	info.header.cmsg_type = asked->is_v4 ? IP_PKTINFO : IPV6_PKTINFO;
	memcpy(info.room + CMSG_LEN(0), asked->is_v4 ? (void *)&v4 : (void *)&v6, len);
	for (size_t i = 0; i < WIRE_SOCKETS && !bytes->failed; i++)
		if (wire->raw[i].wire && wire->raw[i].protocol == protocol &&
		    wire->raw[i].is_v4 == asked->is_v4)
			sendmsg(wire->raw[i].watch.fd, &message, 0);
}

void wire_refuse(struct wire *wire, const struct packet *opening)
{
	SCOPED_BUF refusal = {0};
	uint8_t protocol = packet_write_refusal(&refusal, opening);

	if (protocol)
		send_back(wire, opening, protocol, &refusal);
}

void wire_reply(struct wire *wire, const struct packet *datagram, struct slice payload)
{
	SCOPED_BUF reply = {0};

	packet_write_datagram(&reply, datagram, payload);
	send_back(wire, datagram, PROTOCOL_UDP, &reply);
}

int wire_meet(const struct packet *syn)
{
	/* The host's choice may pace its packets, which on this link only costs timers. */
	static const char unpaced[] = "reno";
	struct socket_address here = socket_address_of(&syn->to);
	struct socket_address guest = socket_address_of(&syn->from);
	SCOPED_FD fd = socket(here.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	    socket_set(fd, SOL_IP, IP_FREEBIND, 1))
		return -errno;
	setsockopt(fd, SOL_TCP, TCP_CONGESTION, unpaced, strlen(unpaced));
	if (bind(fd, &here.any, here.len) ||
	    (connect(fd, &guest.any, guest.len) && errno != EINPROGRESS))
		return -errno;
	return fd_take(&fd);
}
