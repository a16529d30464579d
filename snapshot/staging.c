#include "snapshot/staging.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/fd.h"

#define PINS "pins" /* a reference */
#define RETRY_COMES_WITHIN_S 3600

int staging_open(struct staging *staging, struct store *store, const char *key, struct err *err)
{
	*staging = (struct staging){store, store_path(STAGING_FOLDER, key), -1};
	mkdirat(store->dir, STAGING_FOLDER, 0700);
	staging->lock = store_make_locked_folder(store, staging->folder.text, err);
	return staging->lock < 0 ? staging->lock : 0;
}

static int remove_file(void *context, const char *name)
{
	const struct staging *staging = context;

	unlinkat(staging->lock, name, 0);
	return 0;
}

void staging_close(struct staging *staging, bool keeps_layers)
{
	if (staging->lock < 0)
		return;
	if (keeps_layers)
		remove_file(staging, PINS);
	else
		store_each(staging->store, staging->folder.text, remove_file, staging);
	unlinkat(staging->store->dir, staging->folder.text, AT_REMOVEDIR); /* if it is empty */
	fd_close(&staging->lock);
}

struct store_path staging_layer(const struct staging *staging, size_t index)
{
	return store_id_path(staging->folder.text, index, "");
}

int staging_pin(struct staging *staging, const struct layer *layers, size_t count, struct err *err)
{
	SCOPED_MANIFEST pins = {.id = new_id()};
	SCOPED_BUF encoded = {0};

	for (size_t i = 0; i < count; i++)
		content_append(&pins.content, SPACE_DISK, 0, layers[i], 0);

	int rc = store_add(staging->store, &pins, &encoded, err);

	return rc ? rc
		  : store_refer(staging->store, store_path(staging->folder.text, PINS).text,
				pins.id, true, err);
}

struct sweep {
	struct store *store;
	bool everything;
};

static int sweep_one(void *context, const char *key)
{
	const struct sweep *sweep = context;
	struct staging staging = {sweep->store, store_path(STAGING_FOLDER, key), -1};
	struct stat status;

	staging.lock = store_lock_folder(sweep->store, staging.folder.text, false);
	staging_close(&staging, !sweep->everything && !fstat(staging.lock, &status) &&
					time(NULL) - status.st_mtime < RETRY_COMES_WITHIN_S);
	return 0;
}

void staging_sweep(struct store *store, bool everything)
{
	store_each(store, STAGING_FOLDER, sweep_one, &(struct sweep){store, everything});
}
