/* Whether a tenant's quotas, and the host, have room for more running sandboxes. */
#pragma once

#include <sys/queue.h>

#include "tools/serve/hosted.h"

/* Room that is held from before sandboxes start until they count by themselves. */
struct reservation {
	const struct tenant *tenant; /* NULL unless it is held */
	uint64_t count;
	uint64_t memory; /* of each */
	bool is_resume;
	uint64_t since_ns; /* monotonic */
	LIST_ENTRY(reservation) links;
};

/* Fill in `count`, `memory` and `is_resume`. -EAGAIN if there is no room now. */
MUST_CHECK int capacity_reserve(struct server *server, const struct tenant *tenant,
				struct reservation *reservation, struct err *err);
/* Gives one of its places to a sandbox that now runs, in one step, so that it counts just once. */
void capacity_settle(struct reservation *reservation, struct hosted *sandbox);
void capacity_release(struct reservation *reservation);
#define SCOPED_RESERVATION __attribute__((cleanup(capacity_release))) struct reservation

struct host_room {
	uint64_t memory, disk; /* available bytes */
};

struct host_room capacity_host_room(const struct server *server);
/* For one more running sandbox. */
bool capacity_host_has_room(const struct server *server);
bool capacity_has_reservations(void);
