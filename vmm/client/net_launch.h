/* The network that a launch takes along: for a start, a resume or a fork. */
#pragma once

#include "vmm/protocol/launch.h"

void net_launch_free(struct launch_network *network);

/* Each function below fills one that was declared like this. launch_begin adds the gateway. */
#define SCOPED_NET_LAUNCH(name)                                                                    \
	__attribute__((cleanup(net_launch_free))) struct launch_network name = {.gateway = -1,     \
										.tap = -1}

/* A secret with no value is an error. */
MUST_CHECK int net_launch_new(const struct store *store, struct slice settings,
			      struct launch_network *network, struct err *err);
/* From here on such a secret is a warning on stderr, as is a published port that is taken. */
MUST_CHECK int net_launch_resume(const struct store *store, const struct sandbox_record *record,
				 struct launch_network *network, struct err *err);
/* All but published ports and pins. It may leave no settings. */
MUST_CHECK int net_launch_fork(const struct store *store, const struct sandbox_record *parent,
			       struct launch_network *network, struct err *err);
/* Adds the answers that sandbox `id` had been given by its last checkpoint. */
void net_launch_add_pins(const struct store *store, const char *id, struct launch_network *network);
