#include "tools/gateway/steward.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tools/gateway/asker.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/protocol/gateway.h"

/* How long the gateway gets for its last reports. */
#define FAREWELL_MS 2000

enum {
	WATCH_GATEWAY,
	WATCH_KEEPER,
	WATCH_SOCKETS,
	WATCH_QUESTIONS,
	WATCH_FIRST_PROGRAM,
};

struct socket_order {
	int family, type;
};

/* The reply is an errno, and with 0 the socket. */
struct socket_reply {
	int error;
	struct iovec part;
	struct msghdr message;
	_Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
};

static void prepare_reply(struct socket_reply *reply)
{
	*reply = (struct socket_reply){
		.part = {&reply->error, sizeof(reply->error)},
		.message = {NULL, 0, &reply->part, 1, reply->control, sizeof(reply->control), 0},
	};
}

int steward_get_socket(struct steward_ends ends, int family, int type)
{
	struct socket_reply reply;
	int fd = -EMFILE;

	prepare_reply(&reply);
	if (send(ends.sockets, &(struct socket_order){family, type}, sizeof(struct socket_order),
		 MSG_NOSIGNAL) < 0 ||
	    recvmsg(ends.sockets, &reply.message, MSG_CMSG_CLOEXEC) <= 0)
		return -EPIPE;
	if (reply.message.msg_controllen)
		memcpy(&fd, reply.control + CMSG_LEN(0), sizeof(fd));
	return reply.error ? -reply.error : fd;
}

static bool make_socket(int orders)
{
	struct socket_order order;
	struct socket_reply reply;

	if (recv(orders, &order, sizeof(order), MSG_DONTWAIT) != sizeof(order) ||
	    (order.family != AF_INET && order.family != AF_INET6) ||
	    (order.type != SOCK_STREAM && order.type != SOCK_DGRAM))
		return false;

	SCOPED_FD fd = socket(order.family, order.type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct cmsghdr header = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};

	prepare_reply(&reply);
	memcpy(mempcpy(reply.control, &header, sizeof(header)), &fd, sizeof(fd));
	if (fd < 0) {
		reply.error = errno;
		reply.message.msg_controllen = 0;
	}
	return sendmsg(orders, &reply.message, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

static void run_errands(struct steward_ends ends, int gateway, struct asker *asker)
{
	struct pollfd watch[WATCH_FIRST_PROGRAM + MAX_QUESTIONS] = {
		[WATCH_GATEWAY] = {gateway, POLLIN, 0},
		[WATCH_KEEPER] = {GATEWAY_CHANNEL_FD, POLLRDHUP, 0},
		[WATCH_SOCKETS] = {ends.sockets, POLLIN, 0},
		[WATCH_QUESTIONS] = {ends.questions, POLLIN, 0},
	};
	uint64_t farewell_ends = 0;

	while (!watch[WATCH_GATEWAY].revents &&
	       (!farewell_ends || monotonic_ns() < farewell_ends)) {
		uint64_t due = asker_watch(asker, &watch[WATCH_FIRST_PROGRAM]);

		if (poll(watch, ARRAY_LEN(watch),
			 poll_timeout(farewell_ends ? farewell_ends : due)) < 0)
			continue;
		if (watch[WATCH_KEEPER].revents) {
			watch[WATCH_KEEPER].fd = -1;
			farewell_ends = deadline_after_ms(FAREWELL_MS);
		}
		if (watch[WATCH_SOCKETS].revents && !make_socket(ends.sockets)) {
			shutdown(ends.sockets, SHUT_RDWR);
			watch[WATCH_SOCKETS].fd = -1;
		}
		asker_service(asker, &watch[WATCH_FIRST_PROGRAM]);
		if (watch[WATCH_QUESTIONS].revents && !asker_take_question(asker))
			watch[WATCH_QUESTIONS].fd = -1;
	}
}

int steward_serve(struct steward_ends ends, pid_t gateway, const char *sandbox, struct err *err)
{
	SCOPED_FD handle = pidfd_open(gateway, 0);
	struct asker asker = {.channel = ends.questions, .sandbox = sandbox};
	int status = 0;

	if (handle < 0)
		return err_sys(err, errno, "cannot watch the gateway");
	run_errands(ends, handle, &asker);
	asker_end_all(&asker);
	pidfd_send_signal(handle, SIGKILL, NULL, 0);
	waitpid(gateway, &status, 0);
	return WIFSIGNALED(status) ? err_set(err, ECHILD, "the gateway was killed by SIG%s",
					     sigabbrev_np(WTERMSIG(status)))
				   : 0;
}
