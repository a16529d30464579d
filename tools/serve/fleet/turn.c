#include "tools/serve/fleet/turn.h"

#include <stdlib.h>

int turn_take(struct turn *turn, struct err *err)
{
	uint64_t asked_ns = monotonic_ns();

	pthread_mutex_lock(&turn->lock);
	if (!turn->failure || turn->failed_ns < asked_ns)
		return 0;

	int rc = err_set(err, EHOSTUNREACH, "%s", turn->failure);

	pthread_mutex_unlock(&turn->lock);
	return rc;
}

int turn_end(struct turn *turn, int rc, const struct err *err)
{
	if (rc == -EHOSTUNREACH) {
		free(turn->failure);
		turn->failure = strdup(err->text);
		turn->failed_ns = monotonic_ns();
	}
	pthread_mutex_unlock(&turn->lock);
	return rc;
}
