/* The set-up of eth0 and of the resolver. For PID 1 of a guest only. */
#pragma once

#include "guest/protocol.h"

struct agent_network_state {
	int resolver_fd; /* /etc/resolv.conf */
	enum agent_network mode;
	bool may_have_connections;
};

/* Sets the card up as vmm/net/layout.h says, if there is one. Takes over `resolver_fd`. */
MUST_CHECK int agent_network_init(struct agent_network_state *network, int resolver_fd,
				  struct err *err);
/* Resets the connections that came with a snapshot, whose other ends are gone. */
void agent_network_forget(struct agent_network_state *network);
/* For a wake-up that sets the network, after the generator has been seeded. */
MUST_CHECK int agent_network_wake(struct agent_network_state *network, struct fields *request,
				  struct err *err);
