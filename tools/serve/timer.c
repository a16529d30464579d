#include "tools/serve/timer.h"

#include <unistd.h>

#include "tools/serve/lifecycle.h"
#include "tools/serve/thread.h"

#define TICK_US 250000
#define TICKS_A_SURVEY 20

static void *end_in_background(void *context)
{
	struct hosted *sandbox = context;

	lifecycle_end_if_due(sandbox);
	sandbox->is_ending = false;
	hosted_release(sandbox);
	return NULL;
}

static bool is_due(const struct hosted *sandbox, void *now_ns)
{
	return hosted_due_ns(sandbox) <= *(uint64_t *)now_ns;
}

/* Each on a thread of its own, since a pause can take long. */
static void end_those_due(void)
{
	SCOPED_HOSTED_LIST due = hosted_select(is_due, &(uint64_t){clock_ns(CLOCK_REALTIME)});

	for (size_t i = 0; i < due.count; i++)
		if (!atomic_exchange(&due.sandbox[i]->is_ending, true) &&
		    thread_start(end_in_background, hosted_hold(due.sandbox[i])))
			end_in_background(due.sandbox[i]);
}

static void survey(void)
{
	SCOPED_HOSTED_LIST all = hosted_select(NULL, NULL);
	struct sandbox_info info;
	struct err ignored;

	/* There may be very many paused ones, and this test costs least. */
	for (size_t i = 0; i < all.count; i++)
		if (!all.sandbox[i]->is_paused || !hosted_paused_manifest(all.sandbox[i]))
			ignore_failure(hosted_describe(all.sandbox[i], &info, &ignored));
}

static void *run_timer(void *unused)
{
	for (unsigned tick = 1;; tick++) {
		usleep(TICK_US);
		end_those_due();
		if (tick % TICKS_A_SURVEY == 0)
			survey();
	}
	return unused;
}

int timer_start(struct err *err)
{
	int rc = thread_start(run_timer, NULL);

	return rc ? err_sys(err, rc, "cannot start a thread") : 0;
}
