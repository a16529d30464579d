#include "guest/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <sys/random.h>
#include <unistd.h>

#include <linux/rtnetlink.h>

#include "guest/inherited.h"
#include "guest/netlink.h"
#include "vmm/base/fd.h"
#include "vmm/net/layout.h"

#define CARD "eth0"
#define IPV6_SETTINGS "/proc/sys/net/ipv6/conf/" CARD
#define V4_PREFIX_BITS 30
#define V6_PREFIX_BITS 64
#define MAC_GROUP_BIT 1
#define MAC_LOCAL_BIT 2

struct card {
	int routes; /* a netlink socket */
	unsigned index;
};

/* Changes the flags in `mask`, and with a `mac`, the address. */
static int set_link(struct card card, unsigned mask, unsigned flags, const uint8_t *mac)
{
	struct ifinfomsg link = {
		.ifi_index = (int)card.index, .ifi_flags = flags, .ifi_change = mask};
	struct agent_netlink_request request =
		agent_netlink_begin(RTM_SETLINK, 0, &link, sizeof(link));

	if (mac)
		agent_netlink_add(&request, IFLA_ADDRESS, mac, NET_MAC_BYTES);
	if (mask & IFF_NOARP) /* a new set-up */
		agent_netlink_add(&request, IFLA_MTU, &(uint32_t){NET_MTU}, sizeof(uint32_t));
	return agent_netlink_call(card.routes, &request, NULL);
}

static void add_ip(struct agent_netlink_request *request, uint16_t type, uint8_t family,
		   const char *text)
{
	struct in6_addr address;

	inet_pton(family, text, &address);
	agent_netlink_add(request, type, &address, family == AF_INET ? 4 : 16);
}

static int add_address(struct card card, uint8_t family, const char *text, uint8_t prefix_bits)
{
	struct ifaddrmsg address = {
		.ifa_family = family,
		.ifa_prefixlen = prefix_bits,
		.ifa_flags = family == AF_INET6 ? IFA_F_NODAD : 0,
		.ifa_index = card.index,
	};
	struct agent_netlink_request request = agent_netlink_begin(
		RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &address, sizeof(address));

	add_ip(&request, IFA_LOCAL, family, text);
	return agent_netlink_call(card.routes, &request, NULL);
}

static int add_default_route(struct card card, uint8_t family, const char *router)
{
	struct rtmsg route = {
		.rtm_family = family,
		.rtm_table = RT_TABLE_MAIN,
		.rtm_protocol = RTPROT_BOOT,
		.rtm_type = RTN_UNICAST,
	};
	struct agent_netlink_request request = agent_netlink_begin(
		RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &route, sizeof(route));

	agent_netlink_add(&request, RTA_OIF, &card.index, sizeof(card.index));
	if (router)
		add_ip(&request, RTA_GATEWAY, family, router);
	return agent_netlink_call(card.routes, &request, NULL);
}

/* Taking the link down removes its routes and IPv6 addresses, but not those of IPv4. */
static int strip(struct card card)
{
	struct agent_netlink_request request = agent_netlink_begin(
		RTM_DELADDR, 0, &(struct ifaddrmsg){.ifa_family = AF_INET, .ifa_index = card.index},
		sizeof(struct ifaddrmsg));
	int rc = set_link(card, IFF_UP, 0, NULL);

	/* A request that names no address removes the first. */
	while (!rc)
		rc = agent_netlink_call(card.routes, &request, NULL);
	return rc == -EADDRNOTAVAIL ? 0 : rc;
}

/* Without it the card has no link-local address, and neither asks for routers nor heeds them. */
static void set_ipv6_autoconfiguration(bool on)
{
	const char *const settings[][2] = {
		{IPV6_SETTINGS "/addr_gen_mode", on ? "0" : "1"},
		{IPV6_SETTINGS "/accept_ra", on ? "1" : "0"},
		{IPV6_SETTINGS "/accept_dad", on ? "1" : "0"},
	};

	for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
		SCOPED_FD fd = open(settings[i][0], O_WRONLY | O_CLOEXEC);

		ignore_failure(fd_write_all(fd, settings[i][1], 1)); /* there may be no IPv6 */
	}
}

static int lay_out(struct card card)
{
	static const uint8_t mac[NET_MAC_BYTES] = NET_MAC;

	set_ipv6_autoconfiguration(false);

	int rc = set_link(card, IFF_UP | IFF_NOARP, IFF_UP | IFF_NOARP, mac);

	if (!rc)
		rc = add_address(card, AF_INET, NET_GUEST_V4, V4_PREFIX_BITS);
	if (!rc)
		rc = add_default_route(card, AF_INET, NET_RESOLVER_V4);
	/* IPv6 may be absent or turned off. It would probe a router, even on a link with no ARP. */
	if (!rc && !add_address(card, AF_INET6, NET_GUEST_V6, V6_PREFIX_BITS))
		rc = add_default_route(card, AF_INET6, NULL);
	return rc;
}

/* Clones may share a bridge. */
static int take_random_mac(struct card card, unsigned mask, unsigned flags)
{
	uint8_t mac[NET_MAC_BYTES];

	if (getrandom(mac, sizeof(mac), GRND_INSECURE) != sizeof(mac))
		return -errno;
	mac[0] = (mac[0] & ~MAC_GROUP_BIT) | MAC_LOCAL_BIT;
	return set_link(card, mask, flags, mac);
}

static int hand_to_operator(struct card card)
{
	set_ipv6_autoconfiguration(true);
	return take_random_mac(card, IFF_UP | IFF_NOARP, IFF_UP);
}

static int write_resolver(int fd, enum agent_network mode)
{
	const char *text = mode == NETWORK_TAP ? "" : "nameserver " NET_RESOLVER_V4 "\n";

	return ftruncate(fd, 0) ? -errno : fd_pwrite_all(fd, text, strlen(text), 0);
}

static int set_up(const struct agent_network_state *network, enum agent_network mode)
{
	SCOPED_FD routes = agent_netlink_open(NETLINK_ROUTE);
	struct card card = {routes, if_nametoindex(CARD)};
	int rc = routes < 0 ? routes : write_resolver(network->resolver_fd, mode);

	if (!rc)
		rc = card.index ? strip(card) : -ENODEV;
	if (!rc)
		rc = mode == NETWORK_TAP ? hand_to_operator(card) : lay_out(card);
	return rc;
}

int agent_network_init(struct agent_network_state *network, int resolver_fd, struct err *err)
{
	*network = (struct agent_network_state){.resolver_fd = resolver_fd};

	int rc = set_up(network, NETWORK_NONE);

	return rc && rc != -ENODEV ? err_sys(err, rc, "cannot set up " CARD) : 0;
}

void agent_network_forget(struct agent_network_state *network)
{
	agent_reset_connections(if_nametoindex(CARD));
	network->may_have_connections = false;
}

static void renew_mac(void)
{
	SCOPED_FD routes = agent_netlink_open(NETLINK_ROUTE);

	/* The card is the operator's, who may have renamed it, and the sandbox must still wake. */
	take_random_mac((struct card){routes, if_nametoindex(CARD)}, 0, 0);
}

int agent_network_wake(struct agent_network_state *network, struct fields *request, struct err *err)
{
	enum agent_network mode = get_u64_or(request, TAG_NETWORK, NETWORK_NONE);
	int rc = 0;

	if ((mode == NETWORK_TAP) != (network->mode == NETWORK_TAP))
		rc = set_up(network, mode);
	else if (mode == NETWORK_TAP && has_field(request, TAG_ENTROPY))
		renew_mac();
	if (rc && mode != NETWORK_NONE)
		return err_sys(err, rc, "cannot set up " CARD " in the sandbox");
	network->mode = mode;
	network->may_have_connections |= mode != NETWORK_NONE;
	return 0;
}
