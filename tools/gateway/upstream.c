#include "tools/gateway/upstream.h"

/* Its newer calls are not in Debian 12. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/gateway/watch.h"
#include "vmm/base/deadline.h"

#define CLASS_IN 1
/* Together less than the 5 s after which a guest's resolver asks again. */
#define FIRST_TRY_MS 1500
#define TRIES 2
#define MAX_SOCKETS 16
/* Newer releases keep every answer unless given a lifetime of 0, and a guest can ask for any. */
#ifndef ARES_OPT_QUERY_CACHE
#define ARES_OPT_QUERY_CACHE 0
#endif

struct upstream {
	ares_channel channel;
	struct ares_addr_port_node *hosts_servers;
	struct endpoint chosen; /* port 0: the host's */
	struct steward_ends steward;
	int epoll;
	struct upstream_socket {
		struct watch watch;
		struct upstream *upstream;
	} socket[MAX_SOCKETS];
};

struct query {
	uint16_t type;
	upstream_done_fn *done;
	void *context;
};

static void socket_ready(struct watch *watch, uint32_t events)
{
	ares_process_fd(CONTAINER_OF(watch, struct upstream_socket, watch)->upstream->channel,
			events & ~EPOLLOUT ? watch->fd : ARES_SOCKET_BAD,
			events & EPOLLOUT ? watch->fd : ARES_SOCKET_BAD);
}

static struct watch *find_watch(struct upstream *upstream, int fd)
{
	for (size_t i = 0; i < MAX_SOCKETS; i++)
		if (upstream->socket[i].watch.fd == fd)
			return &upstream->socket[i].watch;
	return NULL;
}

static void watch_socket(void *context, int fd, int readable, int writable)
{
	struct upstream *upstream = context;
	struct watch *watch = find_watch(upstream, fd);

	if (watch) /* if this fails, the query times out */
		ignore_failure(watch_set(upstream->epoll, watch,
					 (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0)));
}

static int open_socket(int family, int type, int protocol, void *context)
{
	struct upstream *upstream = context;
	struct watch *unused = find_watch(upstream, -1);
	int fd = unused ? steward_get_socket(upstream->steward, family, type) : -EMFILE;

	(void)protocol;
	if (fd >= 0)
		return unused->fd = fd;
	errno = -fd;
	return -1;
}

static int close_socket(int fd, void *context)
{
	struct watch *watch = find_watch(context, fd);

	if (watch)
		watch->fd = -1;
	return close(fd);
}

static int connect_socket(int fd, const struct sockaddr *to, ares_socklen_t len, void *context)
{
	(void)context;
	return connect(fd, to, len);
}

static ares_ssize_t receive(int fd, void *data, size_t len, int flags, struct sockaddr *from,
			    ares_socklen_t *from_len, void *context)
{
	(void)context;
	return recvfrom(fd, data, len, flags, from, from_len);
}

static ares_ssize_t transmit(int fd, const struct iovec *parts, int count, void *context)
{
	struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};

	(void)context;
	return sendmsg(fd, &message, MSG_NOSIGNAL);
}

int upstream_create(struct upstream **out, int epoll, struct steward_ends steward, struct err *err)
{
	static const struct ares_socket_functions outside = {open_socket, close_socket,
							     connect_socket, receive, transmit};
	struct upstream *upstream = *out = calloc(1, sizeof(*upstream));
	struct ares_options options = {
		.timeout = (int)deadline_scaled_ms(FIRST_TRY_MS),
		.tries = TRIES,
		.sock_state_cb = watch_socket,
		.sock_state_cb_data = upstream,
	};
	int rc = upstream ? ares_library_init(ARES_LIB_INIT_ALL) : ARES_ENOMEM;

	if (!rc)
		rc = ares_init_options(&upstream->channel, &options,
				       ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
					       ARES_OPT_SOCK_STATE_CB | ARES_OPT_QUERY_CACHE);
	if (rc || (rc = ares_get_servers_ports(upstream->channel, &upstream->hosts_servers)))
		return err_set(err, EIO, "cannot set up DNS: %s", ares_strerror(rc));
	upstream->steward = steward;
	upstream->epoll = epoll;
	for (size_t i = 0; i < MAX_SOCKETS; i++)
		upstream->socket[i] = (struct upstream_socket){{-1, socket_ready}, upstream};
	ares_set_socket_functions(upstream->channel, &outside, upstream);
	return 0;
}

int upstream_choose(struct upstream *upstream, const char *server, struct err *err)
{
	struct endpoint chosen = {0};

	if (server && endpoint_parse(server, DNS_PORT, &chosen))
		return err_set(err, EINVAL, "--dns needs ADDRESS[:PORT], not '%s'", server);
	if (!memcmp(&chosen, &upstream->chosen, sizeof(chosen)))
		return 0;

	size_t skipped = address_is_v4(&chosen.address) ? ADDRESS_V4_OFFSET : 0;
	struct ares_addr_port_node node = {.family = skipped ? AF_INET : AF_INET6,
					   .udp_port = chosen.port,
					   .tcp_port = chosen.port};

	memcpy(&node.addr, chosen.address.bytes + skipped, sizeof(chosen.address) - skipped);
	ares_cancel(upstream->channel);

	int rc =
		ares_set_servers_ports(upstream->channel, server ? &node : upstream->hosts_servers);

	if (rc)
		return err_set(err, EIO, "cannot change the DNS server: %s", ares_strerror(rc));
	upstream->chosen = chosen;
	return 0;
}

static void read_addresses(uint16_t type, struct upstream_reply *reply)
{
	struct ares_addrttl v4[DNS_MAX_ADDRESSES];
	struct ares_addr6ttl v6[DNS_MAX_ADDRESSES];
	int count = DNS_MAX_ADDRESSES, len = (int)reply->message.len;

	if (type == DNS_A ? ares_parse_a_reply(reply->message.data, len, NULL, v4, &count)
			  : ares_parse_aaaa_reply(reply->message.data, len, NULL, v6, &count))
		return;
	reply->ttl = INT32_MAX;
	for (int i = 0; i < count; i++) {
		struct address *address = &reply->addresses[reply->count];
		int ttl = type == DNS_A ? v4[i].ttl : v6[i].ttl;

		if (type == DNS_A)
			*address = address_of_v4(&v4[i].ipaddr);
		else
			memcpy(address, &v6[i].ip6addr, sizeof(*address));
		reply->ttl = (uint32_t)min_u64(reply->ttl, ttl < 0 ? 0 : (uint32_t)ttl);
		reply->count += address_is_v4(address) == (type == DNS_A);
	}
}

static void query_done(void *context, int status, int timeouts, unsigned char *message, int len)
{
	struct query query = *(struct query *)context;
	struct upstream_reply reply = {.message = {message, message ? (size_t)len : 0}};

	(void)timeouts;
	free(context);
	if (status == ARES_ENOTFOUND) {
		reply.code = DNS_NO_SUCH_NAME;
	} else if (status != ARES_SUCCESS && status != ARES_ENODATA) {
		reply.code = DNS_SERVER_FAILURE;
		reply.failure = ares_strerror(status);
	} else if (message && (query.type == DNS_A || query.type == DNS_AAAA)) {
		read_addresses(query.type, &reply);
	}
	query.done(query.context, &reply);
}

void upstream_query(struct upstream *upstream, const char *name, uint16_t type,
		    upstream_done_fn *done, void *context)
{
	struct query *query = malloc(sizeof(*query));

	if (!query) {
		done(context, &(struct upstream_reply){.code = DNS_SERVER_FAILURE,
						       .failure = strerror(ENOMEM)});
		return;
	}
	*query = (struct query){type, done, context};
	ares_query(upstream->channel, name, CLASS_IN, type, query_done, query);
}

uint64_t upstream_run_timers(struct upstream *upstream)
{
	struct timeval left;

	if (!ares_timeout(upstream->channel, NULL, &left))
		return 0;
	if (!left.tv_sec && !left.tv_usec)
		ares_process_fd(upstream->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
	return monotonic_ns() + (uint64_t)left.tv_sec * NS_PER_S + (uint64_t)left.tv_usec * 1000;
}
