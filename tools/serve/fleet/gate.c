#include "tools/serve/fleet/custody.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

static struct {
	pthread_mutex_t lock;
	pthread_cond_t opened;
	LIST_HEAD(, gate) held;
} gates = {.lock = PTHREAD_MUTEX_INITIALIZER, .opened = PTHREAD_COND_INITIALIZER};

static bool is_held(const char *id)
{
	const struct gate *gate;

	LIST_FOREACH (gate, &gates.held, links)
		if (!strcmp(gate->id, id))
			return true;
	return false;
}

void gate_enter(struct gate *gate, const char *id)
{
	SCOPED_LOCK(&gates.lock);

	text_copy(gate->id, sizeof(gate->id), id);
	while (is_held(gate->id))
		pthread_cond_wait(&gates.opened, &gates.lock);
	LIST_INSERT_HEAD(&gates.held, gate, links);
}

void gate_leave(struct gate *gate)
{
	SCOPED_LOCK(&gates.lock);

	LIST_REMOVE(gate, links);
	pthread_cond_broadcast(&gates.opened);
}
