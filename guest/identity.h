/*
 * What makes one clone differ from another: randomness, the clock, the host name and the ids.
 * The files that show them live in memory and stay open, so a wake-up never touches the disk.
 * For PID 1 of a guest only.
 */
#pragma once

#include "guest/protocol.h"

/* In memory, and for root alone. */
#define AGENT_PRIVATE_FOLDER "/run/vmm/private"

struct agent_published {
	int fd;
	size_t len;
};

struct agent_identity {
	int random_fd, hosts_fd;
	struct agent_published boot_id, generation, hostname;
};

MUST_CHECK int agent_identity_init(struct agent_identity *identity, struct err *err);
/* Without TAG_ENTROPY the machine is still the same one, and keeps its ids. */
MUST_CHECK int agent_identity_wake(struct agent_identity *identity, struct fields *request,
				   struct err *err);

/* Makes `path`, and shows it in place of `shown_at` too unless that is NULL. */
MUST_CHECK int agent_create_shown(const char *path, const char *shown_at, int *fd, struct err *err);

/* Makes the first line of the hosts file `fd` name this machine, and keeps all other lines. */
int agent_hosts_update(int fd, const char *hostname);
