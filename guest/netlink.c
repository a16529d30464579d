#include "guest/netlink.h"

#include <errno.h>
#include <sys/socket.h>

/* The kernel fits a dump to the reader's buffer, if that is at least this large. */
#define DATAGRAM_BYTES (8 * KIB)

int agent_netlink_open(int protocol)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);

	return fd < 0 ? -errno : fd;
}

static void append(struct agent_netlink_request *request, const void *data, size_t len)
{
	memcpy(request->body + request->header.nlmsg_len - NLMSG_HDRLEN, data, len);
	request->header.nlmsg_len += NLMSG_ALIGN(len);
}

struct agent_netlink_request agent_netlink_begin(uint16_t type, uint16_t flags, const void *fixed,
						 size_t len)
{
	struct agent_netlink_request request = {
		.header = {.nlmsg_len = NLMSG_HDRLEN,
			   .nlmsg_type = type,
			   .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags},
	};

	append(&request, fixed, len);
	return request;
}

void agent_netlink_add(struct agent_netlink_request *request, uint16_t type, const void *value,
		       size_t len)
{
	append(request, &(struct nlattr){(uint16_t)(NLA_HDRLEN + len), type}, NLA_HDRLEN);
	append(request, value, len);
}

static void skip(struct slice *rest, size_t len)
{
	len = min_u64(NLMSG_ALIGN(len), rest->len);
	rest->data += len;
	rest->len -= len;
}

static const struct nlmsghdr *take_message(struct slice *rest, size_t body_len)
{
	const struct nlmsghdr *message = (const struct nlmsghdr *)rest->data;

	if (rest->len < NLMSG_HDRLEN || message->nlmsg_len > rest->len ||
	    message->nlmsg_len < NLMSG_LENGTH(body_len))
		return NULL;
	skip(rest, message->nlmsg_len);
	return message;
}

int agent_netlink_call(int fd, const struct agent_netlink_request *request, struct buf *replies)
{
	_Alignas(struct nlmsghdr) uint8_t datagram[DATAGRAM_BYTES];

	if (send(fd, request, request->header.nlmsg_len, 0) < 0)
		return -errno;
	for (ssize_t len; (len = recv(fd, datagram, sizeof(datagram), 0)) >= 0;) {
		struct slice rest = {datagram, (size_t)len};

		for (const struct nlmsghdr *message;
		     (message = take_message(&rest, sizeof(int)));) {
			/* Both start with 0 or a negative errno. */
			if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE)
				return replies && replies->failed
					       ? -ENOMEM
					       : *(const int *)NLMSG_DATA(message);
			if (replies)
				buf_append(replies, message, NLMSG_ALIGN(message->nlmsg_len));
		}
	}
	return -errno;
}

const void *agent_netlink_next(struct slice *rest, size_t len, struct slice *attributes)
{
	const struct nlmsghdr *message = take_message(rest, len);

	if (!message)
		return NULL;
	*attributes = (struct slice){NLMSG_DATA(message), message->nlmsg_len - NLMSG_HDRLEN};
	skip(attributes, len);
	return NLMSG_DATA(message);
}

struct slice agent_netlink_find(struct slice attributes, uint16_t type)
{
	while (attributes.len >= NLA_HDRLEN) {
		const struct nlattr *found = (const struct nlattr *)attributes.data;

		if (found->nla_len < NLA_HDRLEN || found->nla_len > attributes.len)
			break;
		if (found->nla_type == type)
			return (struct slice){attributes.data + NLA_HDRLEN,
					      found->nla_len - NLA_HDRLEN};
		skip(&attributes, found->nla_len);
	}
	return (struct slice){0};
}
