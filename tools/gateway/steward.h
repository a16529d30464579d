/*
 * The steward is the gateway's parent, and stays outside its jail. It reads nothing of the guest's
 * or the network's, and does two errands: it makes sockets in the host's network, and runs the
 * program of --ask. Each errand has a SOCK_SEQPACKET pair. Both ends are one program.
 */
#pragma once

#include <sys/types.h>

#include "vmm/base/err.h"
#include "vmm/net/address.h"

#define MAX_QUESTIONS 8

struct steward_ends {
	int sockets, questions;
};

struct question {
	uint64_t number;
	struct host_name host; /* a name, or an address as text */
	uint16_t port;
	uint8_t protocol;
};

struct answer {
	uint64_t number;
	enum {
		ANSWER_NO,
		ANSWER_YES,
		ANSWER_SILENCE,
		ANSWER_BUSY,
		ANSWER_NO_PROGRAM,
	} word;
};

/* Serves until the gateway has gone, and then says why unless the keeper told it to. */
MUST_CHECK int steward_serve(struct steward_ends ends, pid_t gateway, const char *sandbox,
			     struct err *err);

/* For the gateway. Returns a non-blocking socket in the host's network. */
MUST_CHECK int steward_get_socket(struct steward_ends ends, int family, int type);
