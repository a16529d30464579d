/* Running the program of --ask, in the steward. */
#pragma once

#include <poll.h>

#include "tools/gateway/steward.h"

struct asker {
	int channel;
	const char *sandbox;
	struct asking {
		pid_t pid; /* 0: this place is free */
		int handle, output;
		uint64_t number, deadline;
	} asking[MAX_QUESTIONS];
};

/* False once the gateway has hung up, or talks nonsense. */
bool asker_take_question(struct asker *asker);
/* Fills an entry for each place, and returns the earliest deadline, or 0. */
uint64_t asker_watch(const struct asker *asker, struct pollfd watch[MAX_QUESTIONS]);
void asker_service(struct asker *asker, const struct pollfd watch[MAX_QUESTIONS]);
void asker_end_all(struct asker *asker);
