#include "tools/serve/fleet/headcount.h"

#include <stdlib.h>

#include "tools/serve/fleet/roster.h"
#include "tools/serve/thread.h"
#include "vmm/base/deadline.h"

/*
 * A count lasts this long for each request to the bucket that it took, so a host spends as little
 * on a key of a million sandboxes as on a key of ten. One that refuses is doubted sooner.
 */
#define LASTS_NS (5 * NS_PER_S)
#define REFUSAL_LASTS_NS NS_PER_S
#define KEYS_A_REQUEST 1000
#define PATIENCE_MS 1000

/* It lives as long as its tenant. */
struct headcount {
	const struct tenant *tenant;
	int64_t listed, changes; /* the latter since that count began */
	int64_t changes_before;  /* of those, before the count that is under way */
	uint64_t began_ns;       /* 0: never */
	uint64_t awaited_until_ns;
	bool is_counting;
	struct headcount *next;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t counted;
	struct headcount *first;
} all = {.lock = PTHREAD_MUTEX_INITIALIZER, .counted = PTHREAD_COND_INITIALIZER};

static struct headcount *find_or_add(const struct tenant *tenant)
{
	struct headcount *count = all.first;

	while (count && count->tenant != tenant)
		count = count->next;
	if (count || !(count = malloc(sizeof(*count))))
		return count;
	*count = (struct headcount){.tenant = tenant, .next = all.first};
	return all.first = count;
}

static uint64_t estimate(const struct headcount *count)
{
	int64_t sum = count->listed + count->changes;

	return sum > 0 ? (uint64_t)sum : 0;
}

static int count_entry(void *listed, const struct roster_entry *entry)
{
	(void)entry;
	++*(int64_t *)listed;
	return 0;
}

static void *recount(void *context)
{
	struct headcount *count = context;
	int64_t listed = 0;
	struct err ignored; /* the old count serves meanwhile */
	/* The newest come first, so few that are made meanwhile count twice. */
	int rc =
		roster_walk(count->tenant->name, false, UINT64_MAX, count_entry, &listed, &ignored);
	SCOPED_LOCK(&all.lock);

	if (!rc) {
		count->listed = listed;
		count->changes -= count->changes_before;
	}
	count->is_counting = false;
	pthread_cond_broadcast(&all.counted);
	return NULL;
}

static bool is_stale(const struct headcount *count, uint64_t more)
{
	bool would_refuse = estimate(count) + more > count->tenant->quota[QUOTA_SANDBOXES];
	uint64_t requests = 1 + (uint64_t)count->listed / KEYS_A_REQUEST;

	return !count->began_ns || monotonic_ns() - count->began_ns >=
					   requests * (would_refuse ? REFUSAL_LASTS_NS : LASTS_NS);
}

uint64_t headcount_of(const struct tenant *tenant, uint64_t more)
{
	SCOPED_LOCK(&all.lock);
	struct headcount *count = find_or_add(tenant);

	if (!count)
		return 0;
	if (!count->is_counting && is_stale(count, more)) {
		count->began_ns = monotonic_ns();
		count->awaited_until_ns = deadline_after_ms(PATIENCE_MS);
		count->changes_before = count->changes;
		count->is_counting = !thread_start(recount, count);
	}

	struct timespec until = timespec_of(count->awaited_until_ns);

	while (count->is_counting &&
	       !pthread_cond_clockwait(&all.counted, &all.lock, CLOCK_MONOTONIC, &until))
		continue;
	return estimate(count);
}

void headcount_adjust(const struct tenant *tenant, int change)
{
	SCOPED_LOCK(&all.lock);
	struct headcount *count = find_or_add(tenant);

	if (count)
		count->changes += change;
}
