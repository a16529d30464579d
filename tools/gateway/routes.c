#include "tools/gateway/routes.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#define LOOPBACK_INDEX 1

struct route_request {
	struct nlmsghdr header;
	struct rtmsg route;
	uint8_t attributes[RTA_SPACE(sizeof(struct address)) + RTA_SPACE(sizeof(unsigned))];
};

int routes_open(void)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	return fd < 0 ? -errno : fd;
}

static void add_attribute(struct route_request *request, uint16_t type, const void *value,
			  size_t len)
{
	struct rtattr attribute = {(uint16_t)RTA_LENGTH(len), type};
	size_t used = request->header.nlmsg_len - offsetof(struct route_request, attributes);

	memcpy(mempcpy(request->attributes + used, &attribute, sizeof(attribute)), value, len);
	request->header.nlmsg_len += RTA_SPACE(len);
}

static struct route_request request_for(uint16_t type, const struct address *address, bool exact)
{
	bool v4 = address_is_v4(address);
	size_t skipped = v4 ? ADDRESS_V4_OFFSET : 0, len = sizeof(*address) - skipped;
	struct route_request request = {
		.header = {NLMSG_LENGTH(sizeof(struct rtmsg)), type, NLM_F_REQUEST, 0, 0},
		.route = {.rtm_family = v4 ? AF_INET : AF_INET6,
			  .rtm_dst_len = exact ? len * 8 : 0},
	};

	if (exact)
		add_attribute(&request, RTA_DST, address->bytes + skipped, len);
	return request;
}

/* Returns the type of the route in the reply, 0 for a mere success, or a negative errno. */
static int exchange(int routes, const struct route_request *request)
{
	struct {
		struct nlmsghdr header;
		union {
			struct rtmsg route;
			struct nlmsgerr outcome;
		};
	} reply = {0};

	/* The kernel answers within the send. */
	if (send(routes, request, request->header.nlmsg_len, 0) < 0 ||
	    recv(routes, &reply, sizeof(reply), MSG_DONTWAIT) < 0)
		return -errno;
	return reply.header.nlmsg_type == NLMSG_ERROR ? reply.outcome.error : reply.route.rtm_type;
}

static int add_route(int routes, const struct address *guest, uint8_t type, unsigned device)
{
	struct route_request request = request_for(RTM_NEWROUTE, guest, type != RTN_LOCAL);

	request.header.nlmsg_flags |= NLM_F_CREATE | NLM_F_ACK;
	/* Only a route in this table lets the kernel answer from the addresses that it covers. */
	request.route.rtm_table = RT_TABLE_LOCAL;
	request.route.rtm_protocol = RTPROT_STATIC;
	request.route.rtm_scope = type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK;
	request.route.rtm_type = type;
	add_attribute(&request, RTA_OIF, &device, sizeof(device));
	return exchange(routes, &request);
}

int routes_claim_all_but(int routes, const struct address *guest, unsigned tap)
{
	int rc = add_route(routes, guest, RTN_UNICAST, tap);

	return rc ? rc : add_route(routes, guest, RTN_LOCAL, LOOPBACK_INDEX);
}

bool routes_is_own(int routes, const struct address *address)
{
	struct route_request request = request_for(RTM_GETROUTE, address, true);
	int type = exchange(routes, &request);

	/* With no route, the dial fails too, and says so better. */
	return type != RTN_UNICAST && type != -ENETUNREACH && type != -EHOSTUNREACH;
}
