/* Making the namespace that wire.h describes. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "tools/gateway/routes.h"
#include "tools/gateway/wire.h"
#include "vmm/base/fd.h"
#include "vmm/client/tap.h"
#include "vmm/net/layout.h"

#define TAP_NAME "guest"
#define SETTINGS "/proc/sys/net/ipv4/"
#define V4_TCP (ETH_HLEN + 20)
#define V6_TCP (ETH_HLEN + 40)
#define LOAD(size, offset) BPF_STMT(BPF_LD | (size) | BPF_ABS, offset)
#define IF_EQUAL(value, skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip, else_skip)

/*
 * On the way to the guest. With nothing listening, the kernel would refuse all that the gateway is
 * still deciding on. So of what the kernel makes, only TCP passes, and not the reset that answers a
 * SYN, which alone has RST, ACK and sequence number 0.
 */
static const struct sock_filter silence_kernel[] = {
	LOAD(BPF_W, SKF_AD_OFF + SKF_AD_MARK),
	IF_EQUAL(WIRE_MARK, 14, 0),
	LOAD(BPF_H, offsetof(struct ethhdr, h_proto)),
	IF_EQUAL(ETH_P_IP, 0, 3),
	BPF_STMT(BPF_LDX | BPF_IMM, V4_TCP),
	LOAD(BPF_B, ETH_HLEN + 9),
	BPF_STMT(BPF_JMP | BPF_JA, 3),
	IF_EQUAL(ETH_P_IPV6, 0, 7),
	BPF_STMT(BPF_LDX | BPF_IMM, V6_TCP),
	LOAD(BPF_B, ETH_HLEN + 6),
	IF_EQUAL(PROTOCOL_TCP, 0, 4),
	BPF_STMT(BPF_LD | BPF_B | BPF_IND, 13),
	IF_EQUAL(TH_RST | TH_ACK, 0, 3),
	BPF_STMT(BPF_LD | BPF_W | BPF_IND, offsetof(struct tcphdr, th_seq)),
	IF_EQUAL(0, 0, 1),
	BPF_STMT(BPF_RET | BPF_K, 0),
	BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
};

static int create_tap(struct wire *wire, struct err *err)
{
	struct ifreq request = {.ifr_name = TAP_NAME,
				.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
	struct sock_fprog filter = {ARRAY_LEN(silence_kernel),
				    (struct sock_filter *)silence_kernel};

	if ((wire->tap = tap_open_device(err)) < 0)
		return wire->tap;
	if (ioctl(wire->tap, TUNSETIFF, &request) || tap_set_up(wire->tap) ||
	    ioctl(wire->tap, TUNATTACHFILTER, &filter))
		return err_sys(err, errno, "cannot create the guest's tap");
	return 0;
}

static int write_setting(const char *path, const char *value)
{
	SCOPED_FD fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -errno : fd_write_all(fd, value, strlen(value));
}

static int tune(struct wire *wire, struct err *err)
{
	static const char *const needed[][2] = {
		/* The gateway takes the part of port 443, with no capability left. */
		{SETTINGS "ip_unprivileged_port_start", "0"},
		/* A guest that was rolled back uses its ports again at once. */
		{SETTINGS "tcp_max_tw_buckets", "0"},
		/* Bounds what a guest can make the kernel hold. The link has no delay to cover. */
		{SETTINGS "tcp_rmem", "4096 131072 1048576"},
		{SETTINGS "tcp_wmem", "4096 262144 1048576"},
	};

	for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
		int rc = write_setting(needed[i][0], needed[i][1]);

		if (rc)
			return err_set(err, rc,
				       "cannot set %s in the gateway's own namespace: %s (in a "
				       "container, leave /proc/sys writable)",
				       needed[i][0], strerror(-rc));
	}
	/* With no link-local address, the tap has no timers. */
	wire->has_v6 = !write_setting("/proc/sys/net/ipv6/conf/" TAP_NAME "/addr_gen_mode", "1") &&
		       !write_setting("/proc/sys/net/ipv6/conf/" TAP_NAME "/disable_ipv6", "0") &&
		       !write_setting("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "0");
	return 0;
}

static int bring_up(struct wire *wire, struct err *err)
{
	static const uint8_t mac[NET_MAC_BYTES] = NET_MAC;
	SCOPED_FD routes = routes_open();
	struct ifreq address = {.ifr_name = TAP_NAME, .ifr_hwaddr.sa_family = ARPHRD_ETHER};
	struct ifreq tap = {.ifr_name = TAP_NAME, .ifr_flags = IFF_UP | IFF_NOARP};
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

	memcpy(address.ifr_hwaddr.sa_data, mac, sizeof(mac));
	if (routes < 0 || ioctl(routes, SIOCSIFHWADDR, &address) ||
	    ioctl(routes, SIOCSIFFLAGS, &loopback) || ioctl(routes, SIOCSIFFLAGS, &tap) ||
	    ioctl(routes, SIOCGIFINDEX, &tap))
		return err_sys(err, errno, "cannot bring up the guest's tap");

	int rc = routes_claim_all_but(routes, &wire->guest_v4, (unsigned)tap.ifr_ifindex);

	if (!rc && wire->has_v6)
		rc = routes_claim_all_but(routes, &wire->guest_v6, (unsigned)tap.ifr_ifindex);
	return rc ? err_sys(err, rc, "cannot add the gateway's routes") : 0;
}

int wire_enter_namespace(struct wire *wire, struct err *err)
{
	wire->guest_v4 = address_of(NET_GUEST_V4);
	wire->guest_v6 = address_of(NET_GUEST_V6);
	if (unshare(CLONE_NEWNET))
		return err_set(err, errno,
			       "cannot make the guest's network namespace: %s (see: vmm doctor)",
			       strerror(errno));

	int rc = create_tap(wire, err);

	if (!rc)
		rc = tune(wire, err);
	return rc ? rc : bring_up(wire, err);
}
