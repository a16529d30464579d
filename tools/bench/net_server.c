/* The host's end of the network benchmark. It serves one connection at a time. */
#include <arpa/inet.h>
#include <endian.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/fd.h"

/* A request is two le64: how many bytes follow it, and how many are to come back. */
static void serve(int client)
{
	static uint8_t data[256 * KIB];
	uint64_t request[2];
	ssize_t moved;

	if (recv(client, request, sizeof(request), MSG_WAITALL) != sizeof(request))
		return;
	for (uint64_t left = le64toh(request[0]); left; left -= (uint64_t)moved)
		if ((moved = recv(client, data, min_u64(left, sizeof(data)), 0)) <= 0)
			return;
	for (uint64_t left = le64toh(request[1]); left; left -= (uint64_t)moved)
		if ((moved = send(client, data, min_u64(left, sizeof(data)), MSG_NOSIGNAL)) <= 0)
			return;
}

int net_server_start(uint16_t *port, struct err *err)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_port = htons(*port),
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t len = sizeof(address);
	SCOPED_FD listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (listener < 0 || bind(listener, (struct sockaddr *)&address, len) ||
	    listen(listener, SOMAXCONN) || getsockname(listener, (struct sockaddr *)&address, &len))
		return err_sys(err, errno, "cannot listen on loopback");
	*port = ntohs(address.sin_port);

	pid_t server = fork();

	if (server)
		return server < 0 ? err_sys(err, errno, "cannot start the server") : server;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	fd_close_others(&listener, 1);
	for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client))
		serve(client);
	_exit(1);
}
