/* Printing what the server answers, and passing an interrupt on to it. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

struct relay_result {
	int status;
	uint64_t context_pid; /* 0 unless code began to run */
};

/* Sends a request and follows it to its end. -EPIPE if the other end hung up before that. */
MUST_CHECK int relay_request(int socket, uint16_t type, struct slice request, bool json,
			     struct relay_result *result, struct err *err);
