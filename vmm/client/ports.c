#include "vmm/client/ports.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "vmm/base/fd.h"

int port_listen(uint16_t *port, struct err *err)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_port = htons(*port),
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	SCOPED_FD fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t len = sizeof(address);
	const int on = 1;

	/* Connections inherit the second, which their keeper may not set. */
	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) &&
	    !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) &&
	    !bind(fd, (struct sockaddr *)&address, len) && !listen(fd, SOMAXCONN) &&
	    !getsockname(fd, (struct sockaddr *)&address, &len)) {
		*port = ntohs(address.sin_port);
		return fd_take(&fd);
	}
	if (errno == EADDRINUSE || errno == EACCES)
		return err_set(err, errno,
			       "127.0.0.1:%u is %s (choose another with vmm port, or leave it out "
			       "for a free one)",
			       *port, errno == EACCES ? "reserved for root" : "in use");
	return err_sys(err, errno, "cannot listen on 127.0.0.1:%u", *port);
}

int sandbox_publish(struct sandbox *sandbox, struct port_pair *pair, struct err *err)
{
	/* First, so that a resume takes its own ports back before a free one is chosen. */
	SCOPED_FD connection = sandbox_dial(sandbox, err);
	SCOPED_FD listener = connection < 0 ? connection : port_listen(&pair->host, err);
	SCOPED_BUF request = {0};

	if (listener < 0)
		return listener;
	put_u64(&request, CONTROL_HOST_PORT, pair->host);
	put_u64(&request, CONTROL_PORT, pair->guest);
	return control_call_passing(connection, CONTROL_PUBLISH, &request, listener, err);
}

int sandbox_unpublish(struct sandbox *sandbox, uint16_t host_port, struct err *err)
{
	SCOPED_FD connection = sandbox_dial(sandbox, err);
	SCOPED_BUF request = {0};

	put_u64(&request, CONTROL_HOST_PORT, host_port);
	return connection < 0
		       ? connection
		       : control_call_passing(connection, CONTROL_UNPUBLISH, &request, -1, err);
}
