#include "vmm/client/pool_dir.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <zlib.h>

#include "vmm/base/fd.h"
#include "vmm/client/attach.h"

#define POOL_SOCKET "socket"
#define BACKLOG 4096

static uint64_t unless_default(uint64_t value, uint64_t fallback)
{
	return value == fallback ? 0 : value;
}

static uint64_t checksum_of_path(const char *path)
{
	char *whole = path ? realpath(path, NULL) : NULL;
	uint64_t sum = whole ? crc32_z(0, (const Bytef *)whole, strlen(whole)) : 0;

	free(whole);
	return sum;
}

/* It only has to tell pools apart. Whether a sandbox fits is decided when it is claimed. */
struct store_path pool_folder(const struct sandbox_options *options, bool is_image)
{
	const uint64_t machine[] = {
		is_image ? unless_default(options->cpus, DEFAULT_CPUS) : 0,
		is_image ? unless_default(options->memory, DEFAULT_MEMORY) : 0,
		is_image ? unless_default(options->disk, DEFAULT_DISK) : options->disk,
		checksum_of_path(options->kernel),
		options->policy.read_only,
		options->policy.waived,
		geteuid(),
	};
	uint64_t mixed =
		is_image && options->attachments.len ? attach_checksum(options->attachments) : 0;

	/* Not in the list, so that a pool with none keeps the name that it had before them. */
	mixed += is_image ? (uint64_t)options->cpu_baseline << 56 : 0;
	for (size_t i = 0; i < ARRAY_LEN(machine); i++) {
		mixed = (mixed + machine[i] + 1) * 0x9e3779b97f4a7c15;
		mixed ^= mixed >> 32;
	}
	return store_id_path(store_path(POOLS_FOLDER, options->from).text, mixed, "");
}

static struct store_path parent_of(const char *folder)
{
	struct store_path parent;

	snprintf(parent.text, sizeof(parent.text), "%.*s", (int)(strrchr(folder, '/') - folder),
		 folder);
	return parent;
}

int pool_dir_create(const struct store *store, const char *folder, struct err *err)
{
	const struct store_path parent = parent_of(folder);
	const char *const levels[] = {POOLS_FOLDER, parent.text, folder};
	int fd = -ENOENT;

	/* Until it is locked, a sweep may remove any of them. */
	while (fd == -ENOENT) {
		for (size_t i = 0; i < ARRAY_LEN(levels); i++)
			if (mkdirat(store->dir, levels[i], 0700) && errno != EEXIST &&
			    (errno != ENOENT || !i))
				return err_sys(err, errno, "cannot create a pool in %s",
					       store->path);
		fd = store_lock_folder(store, folder, false);
	}
	return fd < 0 ? err_sys(err, fd, "cannot create a pool in %s", store->path) : fd;
}

void pool_dir_remove(const struct store *store, const char *folder)
{
	unlinkat(store->dir, store_path(folder, POOL_SOCKET).text, 0);
	unlinkat(store->dir, folder, AT_REMOVEDIR);
	unlinkat(store->dir, parent_of(folder).text, AT_REMOVEDIR);
	unlinkat(store->dir, POOLS_FOLDER, AT_REMOVEDIR);
}

bool pool_dir_probe(const struct store *store, const char *folder)
{
	SCOPED_FD lock = store_lock_folder(store, folder, false);

	if (lock >= 0)
		pool_dir_remove(store, folder);
	return lock != -EWOULDBLOCK;
}

static int probe_one(void *store, const char *folder)
{
	pool_dir_probe(store, folder);
	return 0;
}

void pool_dir_sweep(const struct store *store)
{
	pool_dir_each(store, NULL, probe_one, (void *)store);
}

struct walk {
	const struct store *store;
	struct store_path parent;
	store_visit_fn *visit;
	void *context;
};

static int visit_machine(void *context, const char *name)
{
	const struct walk *walk = context;

	return walk->visit(walk->context, store_path(walk->parent.text, name).text);
}

static int visit_source(void *context, const char *from)
{
	struct walk *walk = context;

	walk->parent = store_path(POOLS_FOLDER, from);

	int rc = store_each(walk->store, walk->parent.text, visit_machine, walk);

	return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
}

int pool_dir_each(const struct store *store, const char *from, store_visit_fn *visit, void *context)
{
	struct walk walk = {.store = store, .visit = visit, .context = context};
	int rc = from ? visit_source(&walk, from)
		      : store_each(store, POOLS_FOLDER, visit_source, &walk);

	return rc == -ENOENT ? 0 : rc;
}

int pool_dir_listen(int folder, struct err *err)
{
	/* Relative, so the store's path may be of any length. */
	struct sockaddr_un address = {AF_UNIX, POOL_SOCKET};
	SCOPED_FD listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	unlinkat(folder, POOL_SOCKET, 0);
	if (listener < 0 || fchdir(folder) ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, BACKLOG))
		return err_sys(err, errno, "cannot create the pool's socket");
	return fd_take(&listener);
}

int pool_dir_connect(const struct store *store, const char *folder)
{
	return store_connect(store, folder, POOL_SOCKET, SOCK_NONBLOCK);
}
