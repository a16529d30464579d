#include "snapshot/build_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/fd.h"

int build_cache_open(struct build_cache *cache, struct store *store, const char *name,
		     struct err *err)
{
	*cache = (struct build_cache){store, store_path(BUILDS_FOLDER, name), -1, {0}};
	mkdirat(store->dir, BUILDS_FOLDER, 0700);
	cache->lock = store_make_locked_folder(store, cache->folder.text, err);
	return cache->lock < 0 ? cache->lock : 0;
}

void build_cache_close(struct build_cache *cache)
{
	if (cache->lock >= 0)
		unlinkat(cache->store->dir, cache->folder.text, AT_REMOVEDIR); /* if it is empty */
	fd_close(&cache->lock);
	buf_free(&cache->used);
}

int build_cache_add(struct build_cache *cache, const struct build_key *key, uint64_t id,
		    struct err *err)
{
	buf_append(&cache->used, key->text, sizeof(key->text));
	return store_refer(cache->store, store_path(cache->folder.text, key->text).text, id, true,
			   err);
}

struct search {
	struct store *store;
	const struct build_key *key;
	uint64_t found;
};

static int look_in(void *context, const char *name)
{
	struct search *search = context;
	struct store_path path =
		store_path(store_path(BUILDS_FOLDER, name).text, search->key->text);
	SCOPED_MANIFEST manifest = {0};
	struct err ignored; /* the step is run again */

	if (!store_load(search->store, path.text, &manifest, &ignored))
		search->found = manifest.id;
	return search->found != 0;
}

uint64_t build_cache_find(struct build_cache *cache, const struct build_key *key)
{
	struct search search = {cache->store, key, 0};
	struct err ignored; /* the step is run again */
	SCOPED_FD lock = store_lock_shared(cache->store, &ignored);

	/* Its own comes first, since the keys of its later steps rest on that. */
	if (lock >= 0 && !look_in(&search, cache->folder.text + sizeof(BUILDS_FOLDER)))
		store_each(cache->store, BUILDS_FOLDER, look_in, &search);
	return search.found && !build_cache_add(cache, key, search.found, &ignored) ? search.found
										    : 0;
}

static int drop_unless_used(void *context, const char *key)
{
	const struct build_cache *cache = context;

	if (!cache->used.len || !memmem(cache->used.data, cache->used.len, key, strlen(key)))
		unlinkat(cache->store->dir, store_path(cache->folder.text, key).text, 0);
	return 0;
}

void build_cache_prune(struct build_cache *cache)
{
	store_each(cache->store, cache->folder.text, drop_unless_used, cache);
}

static int drop_unless_busy(void *store, const char *name)
{
	struct build_cache cache = {.store = store, .folder = store_path(BUILDS_FOLDER, name)};

	cache.lock = store_lock_folder(store, cache.folder.text, false);
	if (cache.lock >= 0)
		build_cache_prune(&cache);
	build_cache_close(&cache);
	return 0;
}

void build_cache_drop(struct store *store, const char *name)
{
	if (name)
		drop_unless_busy(store, name);
	else
		store_each(store, BUILDS_FOLDER, drop_unless_busy, store);
}
