#include "guest/inherited.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>

#include "guest/netlink.h"
#include "vmm/base/fd.h"

#define OPEN_STATES (~(1U << TCP_LISTEN | 1U << TCP_TIME_WAIT | 1U << TCP_CLOSE))

struct sweep {
	int sockets, routes;
	unsigned card;
};

/* The route to any of the guest's own addresses leads through loopback. */
static bool leaves_through_card(const struct sweep *sweep, const struct inet_diag_msg *connection)
{
	const uint32_t *peer = connection->id.idiag_dst;
	bool is_mapped = connection->idiag_family == AF_INET6 && !peer[0] && !peer[1] &&
			 peer[2] == htonl(UINT16_MAX);
	bool is_v4 = is_mapped || connection->idiag_family == AF_INET;
	struct rtmsg route = {.rtm_family = is_v4 ? AF_INET : AF_INET6};
	struct agent_netlink_request request =
		agent_netlink_begin(RTM_GETROUTE, 0, &route, sizeof(route));
	SCOPED_BUF reply = {0};

	agent_netlink_add(&request, RTA_DST, is_mapped ? peer + 3 : peer, is_v4 ? 4 : 16);
	if (!is_v4 && connection->id.idiag_if) /* a link-local peer means nothing without it */
		agent_netlink_add(&request, RTA_OIF, &connection->id.idiag_if, sizeof(uint32_t));
	if (agent_netlink_call(sweep->routes, &request, &reply))
		return false;

	struct slice rest = buf_slice(&reply), attributes = {0};
	const struct rtmsg *found = agent_netlink_next(&rest, sizeof(*found), &attributes);
	struct slice interface = agent_netlink_find(attributes, RTA_OIF);

	return found && found->rtm_type != RTN_LOCAL && interface.len == sizeof(sweep->card) &&
	       !memcmp(interface.data, &sweep->card, interface.len);
}

static void reset_family(const struct sweep *sweep, uint8_t family)
{
	struct inet_diag_req_v2 which = {
		.sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = OPEN_STATES};
	struct agent_netlink_request request =
		agent_netlink_begin(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &which, sizeof(which));
	const struct inet_diag_msg *connection;
	SCOPED_BUF all = {0};

	agent_netlink_call(sweep->sockets, &request, &all);
	for (struct slice rest = buf_slice(&all), attributes;
	     (connection = agent_netlink_next(&rest, sizeof(*connection), &attributes));) {
		if (!leaves_through_card(sweep, connection))
			continue;
		which.id = connection->id;
		request = agent_netlink_begin(SOCK_DESTROY, 0, &which, sizeof(which));
		agent_netlink_call(sweep->sockets, &request, NULL);
	}
}

void agent_reset_connections(unsigned card)
{
	SCOPED_FD sockets = agent_netlink_open(NETLINK_SOCK_DIAG);
	SCOPED_FD routes = agent_netlink_open(NETLINK_ROUTE);
	const struct sweep sweep = {sockets, routes, card};

	if (sockets < 0 || routes < 0)
		return;
	reset_family(&sweep, AF_INET);
	reset_family(&sweep, AF_INET6);
}
