/*
 * A store of the benchmark's own, so that it takes from no pool of the user's and discards no
 * template. Layers never change, so hard links share them.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "tools/bench/supervise.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/pool.h"

#define FOLDER_PREFIX "bench."

struct mirror {
	const struct store *from, *to;
	const char *folder;
	struct buf ids; /* of the manifests and layers that are needed */
};

static int mirror_reference(void *context, const char *name)
{
	struct mirror *mirror = context;
	struct store_path path = store_path(mirror->folder, name);
	uint64_t id = store_reference_id(mirror->from, path.text);
	SCOPED_MANIFEST manifest = {0};
	struct err ignored; /* whoever starts from a damaged one is told */

	if (!id)
		return 0;
	buf_append(&mirror->ids, &id, sizeof(id));
	if (!store_read(mirror->from, path.text, &manifest, &ignored))
		for (size_t i = 0; i < manifest.content.layer_count; i++)
			buf_append(&mirror->ids, &manifest.content.layer[i].id, sizeof(id));
	return mirror->ids.failed ? -ENOMEM
				  : store_refer(mirror->to, path.text, id, false, &ignored);
}

/* A manifest is also a lock, which the two stores must not share. */
static int copy_manifest(const struct mirror *mirror, const char *path)
{
	SCOPED_BUF bytes = {0};
	int rc = file_read(mirror->from->dir, path, &bytes, MANIFEST_MAX_BYTES);
	SCOPED_FD copy = openat(mirror->to->dir, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	return rc ? rc : copy < 0 ? -errno : fd_write_all(copy, bytes.data, bytes.len);
}

static int mirror_file(void *context, const char *name)
{
	const struct mirror *mirror = context;
	struct store_path path = store_path(mirror->folder, name);
	uint64_t id = store_parse_id(name);

	if (!mirror->ids.len || !memmem(mirror->ids.data, mirror->ids.len, &id, sizeof(id)))
		return 0;
	if (!strcmp(mirror->folder, "manifests"))
		return copy_manifest(mirror, path.text);
	return linkat(mirror->from->dir, path.text, mirror->to->dir, path.text, 0) ? -errno : 0;
}

static int mirror_store(const struct store *from, const struct store *to, const char *snapshot,
			struct err *err)
{
	static const struct {
		const char *folder;
		store_visit_fn *visit;
	} steps[] = {{"images", mirror_reference},
		     {"templates", mirror_reference},
		     {"manifests", mirror_file},
		     {"layers", mirror_file}};
	struct mirror mirror = {from, to, "snapshots", {0}};
	SCOPED_FD lock = store_lock_shared(from, err);

	if (lock < 0)
		return lock;

	int rc = store_check_name("image", snapshot, err) ? 0 : mirror_reference(&mirror, snapshot);

	for (size_t i = 0; !rc && i < ARRAY_LEN(steps); i++) {
		mirror.folder = steps[i].folder;
		rc = store_each(from, mirror.folder, steps[i].visit, &mirror);
	}
	buf_free(&mirror.ids);
	return rc ? err_sys(err, rc, "cannot link the %s into %s", mirror.folder, to->path) : 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

static void remove_folder(const char *path)
{
	struct err err;

	if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT)) {
		err_format(&err, errno, "cannot remove %s", path);
		err_report(&err);
	}
}

static int remove_sandbox(void *client, const char *id)
{
	struct sandbox sandbox;
	struct err ignored; /* it has a lifetime */

	if (!sandbox_find(client, id, &sandbox, &ignored))
		ignore_failure(sandbox_remove(&sandbox, &ignored));
	return 0;
}

/* A benchmark locks its folder before it makes a store there, and until it ends. */
static int remove_if_abandoned(void *context, const char *name)
{
	const struct store *users = context;
	char path[PATH_MAX + NAME_MAX + 16];
	struct client client = {0};
	struct err ignored; /* the next benchmark tries again */

	if (fnmatch(FOLDER_PREFIX "??????", name, 0))
		return 0;

	SCOPED_FD folder = openat(users->dir, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

	snprintf(path, sizeof(path), "%s/%s/store", users->path, name);
	if (folder < 0 || faccessat(folder, "store/sandboxes", F_OK, 0) ||
	    flock(folder, LOCK_EX | LOCK_NB) || store_open_at(&client.store, path, &ignored))
		return 0;
	ignore_failure(pool_end(&client, NULL, &ignored));
	store_each(&client.store, "sandboxes", remove_sandbox, &client);
	store_close(&client.store);
	*strrchr(path, '/') = '\0';
	remove_folder(path);
	return 0;
}

static int make_folder(const struct store *users, struct file_path *folder, struct err *err)
{
	char home[PATH_MAX], path[PATH_MAX + 32];

	snprintf(path, sizeof(path), "%s/" FOLDER_PREFIX "XXXXXX",
		 realpath(users->path, home) ?: users->path);
	if (!mkdtemp(path))
		return err_sys(err, errno, "cannot make a folder in %s", users->path);
	text_copy(folder->text, sizeof(folder->text), path);

	int lock = open(path, O_RDONLY | O_CLOEXEC); /* stays open */

	return lock < 0 || flock(lock, LOCK_EX) ? err_sys(err, errno, "cannot lock %s", path) : 0;
}

int private_store_open(struct bench *bench, struct err *err)
{
	char path[PATH_MAX + 32];
	struct store users;
	int rc = store_open(&users, err);

	if (rc)
		return rc;
	store_each(&users, ".", remove_if_abandoned, &users);
	if (!(rc = make_folder(&users, &bench->scratch, err))) {
		snprintf(path, sizeof(path), "%s/store", bench->scratch.text);
		setenv("VMM_HOME", path, 1);
		if (!(rc = store_open(&bench->client.store, err)))
			rc = mirror_store(&users, &bench->client.store, bench->image, err);
	}
	store_close(&users);
	return rc;
}

void private_store_remove(struct bench *bench)
{
	if (bench->scratch.text[0])
		remove_folder(bench->scratch.text);
}
