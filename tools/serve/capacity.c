#include "tools/serve/capacity.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tools/serve/fleet/fleet.h"
#include "tools/serve/fleet/headcount.h"
#include "tools/serve/thread.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define AVAILABLE "MemAvailable:"

static struct {
	pthread_mutex_t lock;
	LIST_HEAD(, reservation) held;
} reservations = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct tally {
	const struct tenant *tenant;
	uint64_t in_fleet; /* of that key's sandboxes, with those of this host */
	uint64_t on_host;
	uint64_t used[QUOTA_COUNT];
};

static void add(struct tally *tally, const struct tenant *tenant, const struct reservation *more)
{
	tally->on_host += more->count;
	if (tenant != tally->tenant)
		return;
	tally->used[QUOTA_RUNNING] += more->count;
	tally->used[QUOTA_MEMORY] += more->count * more->memory;
	tally->used[QUOTA_SANDBOXES] += more->is_resume ? 0 : more->count;
}

static bool count_sandbox(const struct hosted *sandbox, void *context)
{
	struct tally *tally = context;

	if (sandbox->is_reserved)
		return false;
	if (sandbox->is_paused)
		tally->used[QUOTA_SANDBOXES] += sandbox->tenant == tally->tenant;
	else
		add(tally, sandbox->tenant,
		    &(struct reservation){.count = 1, .memory = sandbox->memory});
	return false;
}

/* Hold the lock. */
static void count_all(struct tally *tally)
{
	const struct reservation *held;

	hosted_select(count_sandbox, tally);
	tally->used[QUOTA_SANDBOXES] = max_u64(tally->used[QUOTA_SANDBOXES], tally->in_fleet);
	LIST_FOREACH (held, &reservations.held, links)
		add(tally, held->tenant, held);
}

static int try_reserve(const struct server *server, const struct tenant *tenant,
		       struct reservation *wanted, struct err *err)
{
	bool adds_to_fleet = server->bucket && !wanted->is_resume;
	struct tally tally = {tenant,
			      .in_fleet = adds_to_fleet ? headcount_of(tenant, wanted->count) : 0};
	SCOPED_LOCK(&reservations.lock);
	/* Under the lock, so that a drain either waits for it or stops it. */
	int rc = fleet_check_serving(server, err);

	if (rc)
		return rc;
	count_all(&tally);
	add(&tally, tenant, wanted);
	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
		uint64_t most = tenant->quota[quota];

		if (tally.used[quota] <= most || (wanted->is_resume && quota == QUOTA_SANDBOXES))
			continue;
		if (quota == QUOTA_MEMORY)
			return err_set(err, EAGAIN,
				       "this key's running sandboxes may have %s of memory (pause "
				       "or kill one)",
				       format_size(most).text);
		return err_set(err, EAGAIN,
			       "this key may have %" PRIu64 " sandboxes%s (%skill one)", most,
			       quota == QUOTA_RUNNING ? " running" : "",
			       quota == QUOTA_RUNNING ? "pause or " : "");
	}
	if (tally.on_host > server->max_running)
		return err_set(err, EAGAIN, "the host is full: it may run %" PRIu64 " sandboxes",
			       server->max_running);
	wanted->tenant = tenant;
	wanted->since_ns = monotonic_ns();
	LIST_INSERT_HEAD(&reservations.held, wanted, links);
	return 0;
}

struct host_room capacity_host_room(const struct server *server)
{
	SCOPED_FD file = open("/proc/meminfo", O_RDONLY | O_CLOEXEC);
	char text[256] = {0};
	const char *line = file >= 0 && read(file, text, sizeof(text) - 1) > 0
				   ? strstr(text, AVAILABLE)
				   : NULL;
	struct statvfs disk;

	return (struct host_room){
		line ? strtoull(line + strlen(AVAILABLE), NULL, 10) * KIB : UINT64_MAX,
		fstatvfs(server->client.store.dir, &disk) ? UINT64_MAX
							  : (uint64_t)disk.f_bavail * disk.f_frsize,
	};
}

static const char *shortage(const struct server *server)
{
	struct host_room room = capacity_host_room(server);

	return room.memory < server->min_free_memory ? "memory"
	       : room.disk < server->min_free_disk   ? "disk"
						     : NULL;
}

bool capacity_host_has_room(const struct server *server)
{
	SCOPED_LOCK(&reservations.lock);
	struct tally tally = {0};

	count_all(&tally);
	return tally.on_host < server->max_running && !shortage(server);
}

bool capacity_has_reservations(void)
{
	SCOPED_LOCK(&reservations.lock);

	return !LIST_EMPTY(&reservations.held);
}

int capacity_reserve(struct server *server, const struct tenant *tenant,
		     struct reservation *reservation, struct err *err)
{
	const char *lacking = shortage(server);

	if (lacking)
		return err_set(err, EAGAIN, "the host is full: it is short of %s", lacking);
	return try_reserve(server, tenant, reservation, err);
}

void capacity_settle(struct reservation *reservation, struct hosted *sandbox)
{
	SCOPED_LOCK(&reservations.lock);

	reservation->count--;
	sandbox->is_reserved = sandbox->is_paused = false;
}

void capacity_release(struct reservation *reservation)
{
	SCOPED_LOCK(&reservations.lock);

	if (reservation->tenant)
		LIST_REMOVE(reservation, links);
	reservation->tenant = NULL;
}
