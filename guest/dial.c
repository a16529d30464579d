#include "guest/dial.h"

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/net/layout.h"

#define CONNECT_SECONDS 10
/* How often to ask whether a host that sends no more has gone altogether. */
#define HALF_CLOSED_CHECK_MS 1000

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct direction {
	int from, to;
	struct buf bytes;
	size_t sent;
	bool ended, refused;
	bool may_be_cut; /* an end that comes with the whole stream's is a reset */
};

static int connect_to(const char *host, uint16_t port)
{
	union socket_address address = {0};
	bool is_v6 = strchr(host, ':');
	socklen_t len = is_v6 ? sizeof(address.v6) : sizeof(address.v4);
	struct timeval patience = {.tv_sec = CONNECT_SECONDS};

	address.any.sa_family = is_v6 ? AF_INET6 : AF_INET;
	inet_pton(address.any.sa_family, host,
		  is_v6 ? (void *)&address.v6.sin6_addr : (void *)&address.v4.sin_addr);

	SCOPED_FD fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return errno == EAFNOSUPPORT ? -ECONNREFUSED : -errno;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
	/* This fails for an address that is not the guest's own, so no dial ever leaves it. */
	if (bind(fd, &address.any, len))
		return -ECONNREFUSED;
	*(is_v6 ? &address.v6.sin6_port : &address.v4.sin_port) = htons(port);
	if (connect(fd, &address.any, len))
		return errno == EINPROGRESS ? -ETIMEDOUT : -errno;
	return fd_take(&fd);
}

static int connect_to_server(uint16_t port)
{
	static const char *const hosts[] = {"127.0.0.1", "::1", NET_GUEST_V4};
	int fd = -ECONNREFUSED;

	for (size_t i = 0; fd == -ECONNREFUSED && i < ARRAY_LEN(hosts); i++)
		fd = connect_to(hosts[i], port);
	return fd;
}

/* A reset discards what the server has not yet received, so that gets a moment first. */
static void reset_on_close(int server)
{
	int unsent = 0;

	for (int waited = 0;
	     waited < HALF_CLOSED_CHECK_MS && !ioctl(server, SIOCOUTQNSD, &unsent) && unsent;
	     waited++)
		usleep(1000);
	/* If the server is slower than that, its bytes matter more than the news. */
	if (!unsent)
		setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
			   sizeof(struct linger));
}

static void fill(struct direction *way)
{
	way->bytes.len = way->sent = 0;

	uint8_t *room = buf_reserve(&way->bytes, AGENT_CHUNK_BYTES);
	ssize_t len = room ? recv(way->from, room, AGENT_CHUNK_BYTES, MSG_DONTWAIT) : 0;

	if (len > 0) {
		way->bytes.len = (size_t)len;
	} else if (!len || (errno != EAGAIN && errno != EINTR)) {
		if (way->may_be_cut && agent_peer_gone(way->from))
			reset_on_close(way->to);
		else
			shutdown(way->to, SHUT_WR);
		way->ended = true;
	}
}

/* Moves what it can without waiting, and returns what it must wait for. */
static struct pollfd advance(struct direction *way)
{
	if (!way->ended && way->sent == way->bytes.len)
		fill(way);
	if (!way->ended && way->sent < way->bytes.len) {
		ssize_t len = send(way->to, way->bytes.data + way->sent, way->bytes.len - way->sent,
				   MSG_DONTWAIT | MSG_NOSIGNAL);

		if (len >= 0)
			way->sent += (size_t)len;
		else if (errno != EAGAIN && errno != EINTR)
			way->ended = way->refused = true;
	}
	if (way->ended)
		return (struct pollfd){.fd = -1};
	return way->sent < way->bytes.len ? (struct pollfd){.fd = way->to, .events = POLLOUT}
					  : (struct pollfd){.fd = way->from, .events = POLLIN};
}

static void relay(struct agent_stream *stream, int server)
{
	/* Bytes may have come in with the request. */
	struct direction in = {.from = stream->fd, .to = server, .bytes = stream->in};
	struct direction out = {.from = server, .to = stream->fd};

	stream->in = (struct buf){0};
	for (;;) {
		in.may_be_cut = !out.ended;

		struct pollfd awaited[] = {advance(&in), advance(&out)};

		if (in.ended && (out.ended || agent_peer_gone(stream->fd)))
			break;
		/* What the host sent before it went is still delivered, unless the server stalls.
		 */
		if (!poll(awaited, ARRAY_LEN(awaited),
			  in.ended || out.refused ? HALF_CLOSED_CHECK_MS : -1) &&
		    out.refused)
			break;
	}
	buf_free(&in.bytes);
	buf_free(&out.bytes);
}

void agent_dial_serve(struct agent_stream *stream, const struct frame *request)
{
	struct fields in = fields_of(request->payload);
	uint16_t port = (uint16_t)get_u64(&in, TAG_PORT);
	SCOPED_FD server = connect_to_server(port);
	struct err err;

	if (server < 0) {
		err_format(&err, -server, "cannot connect to port %u in the sandbox", port);
		frame_put_error(&stream->out, server, err.text);
	} else {
		frame_put(&stream->out, FRAME_OK, (struct slice){0});
	}
	if (!agent_stream_flush(stream, &err) && server >= 0)
		relay(stream, server);
}
