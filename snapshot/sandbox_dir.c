#include "snapshot/sandbox_dir.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/fields.h"
#include "vmm/base/text.h"

#define RECORD_FILE "record"
#define RECORD_VERSION 1
#define RECORD_MAX_BYTES (1 * MIB)
#define FEW_SANDBOXES 8
#define CGROUP_EMPTIES_WITHIN_NS (2 * NS_PER_S)

enum {
	RECORD_FORMAT = 1,
	RECORD_NAME = 2,
	RECORD_FROM = 3,
	RECORD_CPUS = 4,
	RECORD_MEMORY = 5,
	RECORD_DISK = 6,
	RECORD_CREATED = 7,
	RECORD_EXPIRES = 8,
	RECORD_IDLE_PAUSE = 9,
	RECORD_POLICY = 10,
	RECORD_COUNTERS = 11,
	RECORD_LISTING = 12,
};

struct store_path sandbox_folder(const char *id)
{
	return store_path("sandboxes", id);
}

struct store_path sandbox_file(const char *id, const char *file)
{
	return store_path(sandbox_folder(id).text, file);
}

void sandbox_new_id(char id[SANDBOX_ID_BYTES])
{
	snprintf(id, SANDBOX_ID_BYTES, "%012" PRIx64, new_id() >> 16);
}

bool sandbox_is_id(const char *text)
{
	return strspn(text, "0123456789abcdef") == SANDBOX_ID_BYTES - 1 &&
	       !text[SANDBOX_ID_BYTES - 1];
}

void sandbox_record_encode(const struct sandbox_record *record, struct buf *out)
{
	put_u64(out, RECORD_LISTING, record->listing); /* first, to be changed in place */
	put_u64(out, RECORD_FORMAT, RECORD_VERSION);
	put_str(out, RECORD_NAME, record->name);
	put_str(out, RECORD_FROM, record->from);
	put_u64(out, RECORD_CPUS, record->cpus);
	put_u64(out, RECORD_MEMORY, record->memory);
	put_u64(out, RECORD_DISK, record->disk);
	put_u64(out, RECORD_CREATED, record->created_ns);
	put_u64(out, RECORD_EXPIRES, record->expires_ns);
	put_u64(out, RECORD_IDLE_PAUSE, record->idle_pause_ms);
	counters_encode(&record->counters, out, RECORD_COUNTERS);

	size_t begun = put_begin(out, RECORD_POLICY);

	policy_encode(&record->policy, out);
	put_end(out, begun);
}

static int write_file(const struct store *store, const char *id, const char *file, int flags,
		      const struct buf *bytes)
{
	if (bytes->failed)
		return -ENOMEM;

	SCOPED_FD fd =
		openat(store->dir, sandbox_file(id, file).text, O_WRONLY | O_CLOEXEC | flags, 0600);

	return fd < 0 ? -errno : fd_write_all(fd, bytes->data, bytes->len);
}

static int write_record(const struct store *store, const struct sandbox_record *record,
			const char *file, int flags)
{
	SCOPED_BUF out = {0};

	sandbox_record_encode(record, &out);
	return write_file(store, record->id, file, flags, &out);
}

int check_disk_growth(const struct sandbox_record *record, uint64_t disk, struct err *err)
{
	if (disk < record->disk)
		return err_set(err, EINVAL,
			       "a disk can only grow, and this one has %s already (for a smaller "
			       "one, create another sandbox)",
			       format_size(record->disk).text);
	return check_shape(record->cpus, record->memory, disk, err);
}

int sandbox_record_update(const struct store *store, const struct sandbox_record *record,
			  struct err *err)
{
	struct store_path temporary = sandbox_file(record->id, RECORD_FILE ".new");
	int rc = write_record(store, record, RECORD_FILE ".new", O_CREAT | O_TRUNC);

	if (!rc && (rc = store_sync(store, temporary.text, err)))
		return rc;
	if (!rc && renameat(store->dir, temporary.text, store->dir,
			    sandbox_file(record->id, RECORD_FILE).text))
		rc = -errno;
	return rc ? err_sys(err, rc, "cannot write the record of sandbox %s", record->id) : 0;
}

int sandbox_record_decode(struct sandbox_record *record, struct slice bytes, struct err *err)
{
	const char *id = record->id;
	struct fields in = fields_of(bytes);
	int rc = policy_decode(&record->policy, get_bytes(&in, RECORD_POLICY));

	if (get_u64(&in, RECORD_FORMAT) > RECORD_VERSION || rc == -EPROTONOSUPPORT)
		return err_set(err, EPROTONOSUPPORT,
			       "sandbox %s was made by a newer vmm (upgrade vmm)", id);
	get_str_into(&in, RECORD_NAME, record->name, sizeof(record->name));
	get_str_into(&in, RECORD_FROM, record->from, sizeof(record->from));
	record->listing = (enum sandbox_listing)get_u64_or(&in, RECORD_LISTING, SANDBOX_LISTED);
	record->cpus = get_u64_max(&in, RECORD_CPUS, MAX_CPUS);
	record->memory = get_u64_max(&in, RECORD_MEMORY, MAX_MEMORY);
	record->disk = get_u64_max(&in, RECORD_DISK, MAX_DISK);
	record->created_ns = get_u64(&in, RECORD_CREATED);
	record->expires_ns = get_u64(&in, RECORD_EXPIRES);
	record->idle_pause_ms = get_u64(&in, RECORD_IDLE_PAUSE);
	counters_decode(&record->counters, get_bytes(&in, RECORD_COUNTERS));
	if (rc || in.bad)
		return err_set(err, EBADMSG, "the record of sandbox %s is damaged (run: vmm rm %s)",
			       id, id);
	return 0;
}

int sandbox_record_read(const struct store *store, const char *id, struct sandbox_record *record,
			struct err *err)
{
	SCOPED_BUF bytes = {0};
	int rc =
		file_read(store->dir, sandbox_file(id, RECORD_FILE).text, &bytes, RECORD_MAX_BYTES);

	*record = (struct sandbox_record){0};
	text_copy(record->id, sizeof(record->id), id);
	if (rc)
		return err_sys(err, rc, "cannot read the record of sandbox %s", id);
	return sandbox_record_decode(record, buf_slice(&bytes), err);
}

int sandbox_dir_lock(const struct store *store, const char *id)
{
	return store_lock_folder(store, sandbox_folder(id).text, false);
}

static bool read_name(const struct store *store, const char *name, char id[SANDBOX_ID_BYTES])
{
	ssize_t len =
		readlinkat(store->dir, store_path("names", name).text, id, SANDBOX_ID_BYTES - 1);

	id[len < 0 ? 0 : len] = '\0';
	return sandbox_is_id(id);
}

/* Drops a name whose sandbox is no more. The lock keeps it from taking a new claim for the old. */
static int drop_stale_name(void *context, const char *name)
{
	const struct store *store = context;
	SCOPED_FD names = openat(store->dir, "names", O_RDONLY | O_CLOEXEC);
	char id[SANDBOX_ID_BYTES];

	if (names >= 0 && !flock(names, LOCK_EX) && read_name(store, name, id) &&
	    faccessat(store->dir, sandbox_folder(id).text, F_OK, 0) && errno == ENOENT)
		unlinkat(names, name, 0);
	return 0;
}

static int claim_name(const struct store *store, const struct sandbox_record *record,
		      struct err *err)
{
	struct store_path path = store_path("names", record->name);
	char holder[SANDBOX_ID_BYTES];

	if (read_name(store, record->name, holder) &&
	    sandbox_dir_probe(store, holder, NULL) == SANDBOX_IS_GONE)
		drop_stale_name((void *)store, record->name);
	if (!symlinkat(record->id, store->dir, path.text))
		return 0;
	if (errno != EEXIST)
		return err_sys(err, errno, "cannot create %s/%s", store->path, path.text);
	return err_set(err, EEXIST,
		       "a sandbox named %s already exists (pick another name, or run: vmm rm %s)",
		       record->name, record->name);
}

int sandbox_dir_create(const struct store *store, const struct sandbox_record *record,
		       struct err *err)
{
	SCOPED_FD folder = -ENOENT;

	/* Until it is locked, a sweep may take the new folder for a leftover and remove it. */
	while (folder == -ENOENT) {
		if (mkdirat(store->dir, sandbox_folder(record->id).text, 0700))
			return err_sys(err, errno, "cannot create a sandbox in %s", store->path);
		folder = store_lock_folder(store, sandbox_folder(record->id).text, true);
	}

	int rc = folder < 0 ? folder : write_record(store, record, RECORD_FILE, O_CREAT);

	if (rc)
		err_sys(err, rc, "cannot create a sandbox in %s", store->path);
	else if (record->name[0])
		rc = claim_name(store, record, err);
	if (rc)
		sandbox_dir_remove(store, record->id);
	return rc ? rc : fd_take(&folder);
}

int sandbox_dir_claim(const struct store *store, const struct sandbox_record *record,
		      struct err *err)
{
	/* In place, since a claim only adds to a record. */
	int rc = write_record(store, record, RECORD_FILE, 0);

	if (rc)
		return err_sys(err, rc, "cannot create a sandbox in %s", store->path);
	return record->name[0] ? claim_name(store, record, err) : 0;
}

void sandbox_dir_retire(const struct store *store, const char *id, const char *name)
{
	SCOPED_FD names = name ? store_lock_folder(store, "names", true) : -1;
	char holder[SANDBOX_ID_BYTES];
	SCOPED_BUF mark = {0};

	put_u64(&mark, RECORD_LISTING, SANDBOX_RETIRED);
	/* At worst it is listed for a moment longer. */
	ignore_failure(write_file(store, id, RECORD_FILE, 0, &mark));
	if (names >= 0 && read_name(store, name, holder) && !strcmp(holder, id))
		unlinkat(names, name, 0);
}

struct folder_walk {
	const struct store *store;
	const char *id;
	bool everything;
};

/* The monitor has been killed, but its cgroup stays busy until it has gone. */
static void remove_cgroup(const struct store *store, const char *id)
{
	struct store_path note = sandbox_file(id, SANDBOX_CGROUP);
	uint64_t deadline = monotonic_ns() + CGROUP_EMPTIES_WITHIN_NS;
	char path[PATH_MAX] = {0};
	ssize_t len = readlinkat(store->dir, note.text, path, sizeof(path) - 1);
	bool is_ours = len > (ssize_t)strlen(id) && !strcmp(path + (size_t)len - strlen(id), id);

	while (is_ours && unlinkat(AT_FDCWD, path, AT_REMOVEDIR) && errno == EBUSY &&
	       monotonic_ns() < deadline)
		usleep(1000);
	unlinkat(store->dir, note.text, 0);
}

static int remove_file(void *context, const char *name)
{
	const struct folder_walk *walk = context;

	if (!strcmp(name, SANDBOX_CGROUP))
		remove_cgroup(walk->store, walk->id);
	else if (walk->everything || !strcmp(name, SANDBOX_SOCKET) || !strcmp(name, SANDBOX_HEAD) ||
		 store_parse_id(name))
		unlinkat(walk->store->dir, sandbox_file(walk->id, name).text, 0);
	return 0;
}

void sandbox_dir_tidy(const struct store *store, const char *id)
{
	store_each(store, sandbox_folder(id).text, remove_file,
		   &(struct folder_walk){store, id, false});
}

void sandbox_dir_remove(const struct store *store, const char *id)
{
	struct sandbox_record record;
	struct err ignored;
	bool named = !sandbox_record_read(store, id, &record, &ignored) && record.name[0];

	store_each(store, sandbox_folder(id).text, remove_file,
		   &(struct folder_walk){store, id, true});
	unlinkat(store->dir, sandbox_folder(id).text, AT_REMOVEDIR);
	if (named && !store_check_name("sandbox", record.name, &ignored))
		drop_stale_name((void *)store, record.name);
}

static bool has_file(int folder, const char *name)
{
	struct stat status;

	/* Only a certain "no" counts, because the sandbox is removed on the strength of it. */
	return !fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) || errno != ENOENT;
}

static bool has_expired(const struct store *store, const char *id)
{
	struct sandbox_record record;
	struct err ignored;

	return !sandbox_record_read(store, id, &record, &ignored) && record.expires_ns &&
	       record.expires_ns <= clock_ns(CLOCK_REALTIME);
}

enum sandbox_state sandbox_dir_probe(const struct store *store, const char *id, int *lock)
{
	SCOPED_FD folder = sandbox_dir_lock(store, id);

	if (lock)
		*lock = -1;
	if (folder < 0)
		return folder == -ENOENT ? SANDBOX_IS_GONE : SANDBOX_IS_RUNNING;

	bool paused = has_file(folder, SANDBOX_PAUSED);

	if ((!paused && !has_file(folder, SANDBOX_STOPPED)) || has_expired(store, id)) {
		sandbox_dir_remove(store, id);
		return SANDBOX_IS_GONE;
	}
	sandbox_dir_tidy(store, id); /* in case its keeper was killed while it paused or resumed */
	if (lock)
		*lock = fd_take(&folder);
	return paused ? SANDBOX_IS_PAUSED : SANDBOX_IS_STOPPED;
}

static int probe_one(void *store, const char *name)
{
	if (sandbox_is_id(name))
		sandbox_dir_probe(store, name, NULL);
	return 0;
}

static int sweep_one(void *store, const char *name)
{
	struct sandbox_record record;
	struct err ignored;

	if (sandbox_is_id(name) && sandbox_dir_probe(store, name, NULL) == SANDBOX_IS_RUNNING &&
	    !sandbox_record_read(store, name, &record, &ignored) &&
	    record.listing == SANDBOX_RETIRED)
		sandbox_dir_remove(store, name);
	return 0;
}

void sandbox_dir_sweep(const struct store *store)
{
	store_each(store, "sandboxes", sweep_one, (void *)store);
	store_each(store, "names", drop_stale_name, (void *)store);
}

/* Stops counting once there are more than a few. */
static size_t count_sandboxes(const struct store *store)
{
	const size_t dots = 2;
	SCOPED_FD folder = openat(store->dir, "sandboxes", O_RDONLY | O_CLOEXEC);
	struct dirent64 room[2];
	size_t count = 0;

	for (ssize_t len;
	     count <= dots + FEW_SANDBOXES && (len = getdents64(folder, room, sizeof(room))) > 0;)
		for (ssize_t at = 0; at < len; count++)
			at += ((const struct dirent64 *)((const char *)room + at))->d_reclen;
	return count - min_u64(count, dots);
}

void sandbox_dir_sweep_if_few(const struct store *store)
{
	size_t count = count_sandboxes(store);

	if (count && count <= FEW_SANDBOXES)
		store_each(store, "sandboxes", probe_one, (void *)store);
}

int sandbox_resolve(const struct store *store, const char *text, char id[SANDBOX_ID_BYTES],
		    struct err *err)
{
	if (sandbox_is_id(text) && !faccessat(store->dir, sandbox_folder(text).text, F_OK, 0))
		return text_copy(id, SANDBOX_ID_BYTES, text);
	if (!store_check_name("sandbox", text, err) && read_name(store, text, id))
		return 0;
	return err_set(err, ENOENT, "there is no sandbox %.210s (vmm ls lists them)", text);
}
