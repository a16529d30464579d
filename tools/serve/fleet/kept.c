#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "snapshot/collect.h"
#include "tools/serve/capacity.h"
#include "tools/serve/fleet/custody.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

/* Every collection reads the manifest of each. */
#define MOST_KEPT 1000
/* The sandbox may have ended on another host. */
#define KEPT_SECONDS (24 * 3600)
#define EVICTED_AT_ONCE 8

struct entry {
	char id[SANDBOX_ID_BYTES];
	int64_t since;
};

struct listing {
	const struct store *store;
	struct buf entries;
};

void kept_add(const struct server *server, const char *id, uint64_t manifest_id)
{
	const struct store *store = &server->client.store;
	struct err ignored;
	SCOPED_FD lock = store_lock_shared(store, &ignored);

	mkdirat(store->dir, KEPT_FOLDER, 0700);
	/* Without it, a wake downloads more. */
	ignore_failure(
		store_refer(store, store_path(KEPT_FOLDER, id).text, manifest_id, true, &ignored));
}

void kept_remove(const struct server *server, const char *id)
{
	unlinkat(server->client.store.dir, store_path(KEPT_FOLDER, id).text, 0);
}

static int note_entry(void *context, const char *name)
{
	struct listing *listing = context;
	struct entry entry;
	struct stat link;

	if (text_copy(entry.id, sizeof(entry.id), name) ||
	    fstatat(listing->store->dir, store_path(KEPT_FOLDER, name).text, &link,
		    AT_SYMLINK_NOFOLLOW))
		return 0;
	entry.since = link.st_mtime;
	buf_append(&listing->entries, &entry, sizeof(entry));
	return 0;
}

static int compare_ages(const void *a, const void *b)
{
	int64_t first = ((const struct entry *)a)->since, second = ((const struct entry *)b)->since;

	return (first > second) - (first < second);
}

void kept_evict(struct server *server)
{
	struct listing listing = {&server->client.store, {0}};
	size_t evicted = 0;

	store_each(listing.store, KEPT_FOLDER, note_entry, &listing);

	struct entry *oldest = (struct entry *)listing.entries.data;
	size_t count = listing.entries.len / sizeof(*oldest);

	if (count)
		qsort(oldest, count, sizeof(*oldest), compare_ages);
	for (; evicted < count; evicted++) {
		if (count - evicted <= MOST_KEPT &&
		    time(NULL) - oldest[evicted].since < KEPT_SECONDS &&
		    capacity_host_room(server).disk >= server->evict_below)
			break;
		kept_remove(server, oldest[evicted].id);
		if ((evicted + 1) % EVICTED_AT_ONCE == 0)
			store_collect_if_free(&server->client.store);
	}
	if (evicted % EVICTED_AT_ONCE)
		store_collect_if_free(&server->client.store);
	buf_free(&listing.entries);
}
