/* Endpoints as the socket calls take them. */
#pragma once

#include <netinet/in.h>

#include "vmm/net/address.h"

struct socket_address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t len;
};

struct socket_address socket_address_of(const struct endpoint *endpoint);
/* 0 or a negative errno. */
int socket_set(int fd, int level, int option, int value);
/* What has become of a connection: 0, or a negative errno. */
int socket_error(int fd);
