#include "tools/gateway/sockets.h"

#include <errno.h>

struct socket_address socket_address_of(const struct endpoint *endpoint)
{
	const uint8_t *bytes = endpoint->address.bytes;
	struct socket_address out = {.v6 = {AF_INET6, htons(endpoint->port)}, sizeof(out.v6)};

	if (address_is_v4(&endpoint->address)) {
		out.v4.sin_family = AF_INET;
		out.len = sizeof(out.v4);
		memcpy(&out.v4.sin_addr, bytes + ADDRESS_V4_OFFSET, sizeof(out.v4.sin_addr));
	} else {
		memcpy(&out.v6.sin6_addr, bytes, sizeof(out.v6.sin6_addr));
	}
	return out;
}

int socket_set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value)) ? -errno : 0;
}

int socket_error(int fd)
{
	int error = 0;
	socklen_t len = sizeof(error);

	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) ? -errno : -error;
}
