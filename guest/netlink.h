/* Requests to the kernel over netlink, one at a time. */
#pragma once

#include <linux/netlink.h>

#include "vmm/base/buf.h"

struct agent_netlink_request {
	struct nlmsghdr header;
	uint8_t body[256];
};

/* Returns the socket, or a negative errno. */
int agent_netlink_open(int protocol);

/* `fixed` is the structure that comes before the attributes. */
struct agent_netlink_request agent_netlink_begin(uint16_t type, uint16_t flags, const void *fixed,
						 size_t len);
void agent_netlink_add(struct agent_netlink_request *request, uint16_t type, const void *value,
		       size_t len);
/* Returns the kernel's verdict. The messages before that go to `replies`, which may be NULL. */
int agent_netlink_call(int fd, const struct agent_netlink_request *request, struct buf *replies);

/* Takes the first message off `rest`. NULL at the end, or if its body has under `len` bytes. */
const void *agent_netlink_next(struct slice *rest, size_t len, struct slice *attributes);
/* Empty if there is none. */
struct slice agent_netlink_find(struct slice attributes, uint16_t type);
