/*
 * What makes one clone differ from another: randomness, the clock, the host name and the ids.
 * The files that show them live in memory and stay open, so a wake-up never touches the disk.
 * For PID 1 of a guest only.
 */
#pragma once

#include "guest/protocol.h"

struct agent_published {
	int fd;
	size_t len;
};

struct agent_identity {
	int random_fd, hosts_fd;
	struct agent_published boot_id, generation, hostname;
};

MUST_CHECK int agent_identity_init(struct agent_identity *identity, struct err *err);
/* `context` is the identity. */
MUST_CHECK int agent_identity_wake(void *context, struct fields *request, struct err *err);

/* Makes the first line of the hosts file `fd` name this machine, and keeps all other lines. */
int agent_hosts_update(int fd, const char *hostname);
