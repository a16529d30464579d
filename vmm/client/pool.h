/* Pools of sandboxes that are ready to be claimed. docs/pools.md describes them. */
#pragma once

#include "vmm/base/json.h"
#include "vmm/client/start.h"

#define POOL_MOST_SANDBOXES 1000

struct pool_plan {
	struct sandbox_options options; /* FROM and the machine */
	uint64_t min, max;
	bool foreground;
};

/*
 * Makes the pool, or changes its sizes, and returns once `min` are ready. In the foreground, this
 * process is the manager, and returns when that has ended.
 */
MUST_CHECK int pool_set(struct client *client, const struct pool_plan *plan, struct err *err);
/* Appends an object for each pool. */
MUST_CHECK int pool_list(struct client *client, json_t *array, struct err *err);
/* Ends the pools of `from`, or all if that is NULL. Returns how many there were. */
MUST_CHECK int pool_end(struct client *client, const char *from, struct err *err);
/* After a name has been removed: returns once no pool holds on to what it stood for. */
void pool_refresh(struct client *client);

/* pool_manager.c. For the holder of the folder's lock. */
MUST_CHECK int pool_manage(struct client *client, const struct pool_plan *plan, const char *folder,
			   int listener, struct err *err);
