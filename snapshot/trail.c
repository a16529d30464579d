#include "snapshot/trail.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define SUFFIX ".jsonl"
#define NAME_PREFIX "name="

struct store_path trail_path(const char *id, enum trail_part part, bool older)
{
	struct store_path path;

	snprintf(path.text, sizeof(path.text), "audit/%.*s%s%s" SUFFIX, SANDBOX_ID_BYTES - 1, id,
		 part == TRAIL_NETWORK ? ".net" : "", older ? ".1" : "");
	return path;
}

static struct store_path name_path(const char *name)
{
	struct store_path path;

	snprintf(path.text, sizeof(path.text), "audit/" NAME_PREFIX "%s", name);
	return path;
}

static int open_current(struct trail *trail)
{
	trail->fd = openat(trail->store->dir, trail_path(trail->id, trail->part, false).text,
			   O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (trail->fd < 0)
		return -errno;
	trail->size = (uint64_t)lseek(trail->fd, 0, SEEK_END);
	return 0;
}

int trail_open(struct trail *trail, const struct store *store, const char *id, const char *name,
	       struct err *err)
{
	*trail = (struct trail){.store = store, .id = id};

	int rc = open_current(trail);

	if (!rc && name[0]) {
		unlinkat(store->dir, name_path(name).text, 0);
		rc = symlinkat(trail_path(id, TRAIL_MAIN, false).text + strlen("audit/"),
			       store->dir, name_path(name).text)
			     ? -errno
			     : 0;
	}
	return rc ? err_sys(err, rc, "cannot start the audit trail in %s", store->path) : 0;
}

int trail_append(struct trail *trail, struct slice line)
{
	int rc = trail->fd < 0 ? open_current(trail) : 0;

	if (!rc && (rc = fd_write_all(trail->fd, line.data, line.len)))
		ignore_failure(ftruncate(trail->fd, (off_t)trail->size));
	trail->size += rc ? 0 : line.len;
	return rc;
}

uint64_t trail_rotate_if_full(struct trail *trail)
{
	SCOPED_BUF older = {0};
	uint64_t lines = 0;
	int dir = trail->store->dir;

	if (trail->size < TRAIL_FILE_BYTES)
		return 0;
	ignore_failure(file_read(dir, trail_path(trail->id, trail->part, true).text, &older,
				 2 * TRAIL_FILE_BYTES));
	for (size_t i = 0; i < older.len; i++)
		lines += older.data[i] == '\n';
	if (renameat(dir, trail_path(trail->id, trail->part, false).text, dir,
		     trail_path(trail->id, trail->part, true).text))
		return 0;
	fd_close(&trail->fd);
	trail->size = 0;
	return lines;
}

int trail_resolve(const struct store *store, const char *text, char id[SANDBOX_ID_BYTES],
		  struct err *err)
{
	memset(id, 0, SANDBOX_ID_BYTES);
	if (!store_check_name("sandbox", text, err)) {
		if (strlen(text) == SANDBOX_ID_BYTES - 1 &&
		    !faccessat(store->dir, trail_path(text, TRAIL_MAIN, false).text, F_OK, 0))
			return text_copy(id, SANDBOX_ID_BYTES, text);
		if (readlinkat(store->dir, name_path(text).text, id, SANDBOX_ID_BYTES - 1) ==
		    SANDBOX_ID_BYTES - 1)
			return 0;
	}
	return err_set(err, ENOENT, "there is no audit trail for a sandbox %.210s", text);
}

struct past_trail {
	uint64_t written_ns, bytes;
	char id[SANDBOX_ID_BYTES];
};

struct census {
	const struct store *store;
	struct buf past;
};

static int note_if_past(void *context, const char *file)
{
	struct census *census = context;
	int dir = census->store->dir;
	struct past_trail trail = {0};
	struct stat status;

	if (strlen(file) != SANDBOX_ID_BYTES - 1 + strlen(SUFFIX) || strchr(file, '='))
		return 0;
	memcpy(trail.id, file, SANDBOX_ID_BYTES - 1);
	if (!faccessat(dir, sandbox_folder(trail.id).text, F_OK, 0) ||
	    fstatat(dir, trail_path(trail.id, TRAIL_MAIN, false).text, &status, 0))
		return 0;
	trail.written_ns =
		(uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec;
	for (int part = 0; part < TRAIL_PARTS; part++)
		for (int older = 0; older < 2; older++)
			if (!fstatat(dir, trail_path(trail.id, part, older).text, &status, 0))
				trail.bytes += (uint64_t)status.st_size;
	buf_append(&census->past, &trail, sizeof(trail));
	return 0;
}

static int newest_first(const void *a, const void *b)
{
	uint64_t left = ((const struct past_trail *)a)->written_ns;
	uint64_t right = ((const struct past_trail *)b)->written_ns;

	return (left < right) - (left > right);
}

static int drop_if_dangling(void *context, const char *file)
{
	const struct store *store = context;
	struct store_path path = store_path("audit", file);

	if (strchr(file, '=') && faccessat(store->dir, path.text, F_OK, 0) && errno == ENOENT)
		unlinkat(store->dir, path.text, 0);
	return 0;
}

/* The main file goes last, since it is by that one that the others are found. */
void trail_remove(const struct store *store, const char *id)
{
	for (int part = TRAIL_PARTS; part--;) {
		unlinkat(store->dir, trail_path(id, part, true).text, 0);
		unlinkat(store->dir, trail_path(id, part, false).text, 0);
	}
}

void trail_prune(const struct store *store)
{
	struct census census = {store, {0}};
	uint64_t bytes = 0;

	store_each(store, "audit", note_if_past, &census);

	struct past_trail *past = (struct past_trail *)census.past.data;
	size_t count = census.past.len / sizeof(*past);

	if (count)
		qsort(past, count, sizeof(*past), newest_first);
	for (size_t i = 0; i < count; i++) {
		bytes += past[i].bytes;
		if (i >= TRAIL_KEPT_COUNT || bytes > TRAIL_KEPT_BYTES)
			trail_remove(store, past[i].id);
	}
	if (count > TRAIL_KEPT_COUNT || bytes > TRAIL_KEPT_BYTES)
		store_each(store, "audit", drop_if_dangling, (void *)store);
	buf_free(&census.past);
}
