#include "snapshot/store.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define ID_DIGITS 16
#define SLASH_IN_FILE_NAME '%' /* which no name may have */

/* The last one is made last, so that its presence vouches for the rest. */
static const char *const folders[] = {"layers",    "manifests", "images", "snapshots",
				      "templates", "names",     "audit",  "sandboxes"};

/* Leaves `path` as it found it. */
static int make_folders(char *path)
{
	for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	return mkdir(path, 0700) && errno != EEXIST ? -errno : 0;
}

static int open_beneath(struct store *store, const char *base, const char *suffix, struct err *err)
{
	char *path = store->path;
	size_t len = strlen(base);
	int rc = text_copy(path, sizeof(store->path), base);

	store->boot_id[0] = '\0';
	store->dir = -1;
	if (!rc && !(rc = text_copy(path + len, sizeof(store->path) - len, suffix)))
		store->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (!rc && store->dir < 0 && !(rc = make_folders(path)))
		store->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (!rc && store->dir < 0)
		rc = -errno;
	if (!rc && faccessat(store->dir, folders[ARRAY_LEN(folders) - 1], F_OK, 0))
		for (size_t i = 0; !rc && i < ARRAY_LEN(folders); i++)
			if (mkdirat(store->dir, folders[i], 0700) && errno != EEXIST)
				rc = -errno;
	if (rc) {
		store_close(store);
		return err_sys(err, rc, "cannot open the store %s%s (set by VMM_HOME)", base,
			       suffix);
	}
	return 0;
}

int store_open_at(struct store *store, const char *path, struct err *err)
{
	return open_beneath(store, path, "", err);
}

int store_open(struct store *store, struct err *err)
{
	static const struct {
		const char *variable, *suffix;
	} choices[] = {{"VMM_HOME", ""}, {"XDG_STATE_HOME", "/vmm"}, {"HOME", "/.local/state/vmm"}};

	store->dir = -1;
	for (size_t i = 0; i < ARRAY_LEN(choices); i++) {
		const char *base = getenv(choices[i].variable);

		if (base && *base)
			return open_beneath(store, base, choices[i].suffix, err);
	}
	return err_set(err, ENOENT, "there is no folder for vmm's state (set VMM_HOME)");
}

void store_close(struct store *store)
{
	fd_close(&store->dir);
}

const char *store_boot_id(struct store *store)
{
	if (!store->boot_id[0]) {
		SCOPED_FD fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

		memset(store->boot_id, 0, sizeof(store->boot_id));
		/* With no way to tell boots apart, trust no unflushed file from another process. */
		if (fd < 0 || fd_pread_all(fd, store->boot_id, BOOT_ID_BYTES - 1, 0))
			snprintf(store->boot_id, sizeof(store->boot_id), "%016" PRIx64, new_id());
	}
	return store->boot_id;
}

static int lock(const struct store *store, int mode, uint64_t deadline, struct err *err)
{
	/* Opened anew, because a lock belongs to the open file and a fork would share it. */
	SCOPED_FD fd = openat(store->dir, ".", O_RDONLY | O_CLOEXEC);

	while (fd >= 0) {
		if (!flock(fd, mode | (deadline ? LOCK_NB : 0)))
			return fd_take(&fd);
		if (errno == EWOULDBLOCK && monotonic_ns() < deadline)
			usleep(2000);
		else if (errno != EINTR)
			break;
	}
	return err_sys(err, errno, "cannot lock the store %s", store->path);
}

int store_lock_shared(const struct store *store, struct err *err)
{
	return lock(store, LOCK_SH, 0, err);
}

int store_lock_exclusive(const struct store *store, uint64_t deadline, struct err *err)
{
	return lock(store, LOCK_EX, deadline, err);
}

int store_lock_folder(const struct store *store, const char *folder, bool wait)
{
	SCOPED_FD fd = openat(store->dir, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || flock(fd, LOCK_EX | (wait ? 0 : LOCK_NB)) || fstat(fd, &status))
		return -errno;
	return status.st_nlink ? fd_take(&fd) : -ENOENT;
}

int store_make_locked_folder(const struct store *store, const char *folder, struct err *err)
{
	int fd = -ENOENT;

	/* Whoever had the lock may have removed the folder. */
	while (fd == -ENOENT) {
		if (mkdirat(store->dir, folder, 0700) && errno != EEXIST)
			return err_sys(err, errno, "cannot create %s/%s", store->path, folder);
		fd = store_lock_folder(store, folder, true);
	}
	return fd < 0 ? err_sys(err, fd, "cannot lock %s/%s", store->path, folder) : fd;
}

int store_connect(const struct store *store, const char *folder, const char *name, int flags)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const int room = sizeof(address.sun_path);
	SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
	SCOPED_FD near = -1;

	if (snprintf(address.sun_path, room, "%s/%s/%s", store->path, folder, name) >= room) {
		if ((near = openat(store->dir, folder, O_PATH | O_CLOEXEC)) < 0)
			return -errno;
		snprintf(address.sun_path, room, "/proc/self/fd/%d/%.64s", near, name);
	}
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return -errno;
	return fd_take(&fd);
}

static void replace_all(char *text, char from, char to)
{
	for (; *text; text++)
		if (*text == from)
			*text = to;
}

struct store_path store_path(const char *folder, const char *name)
{
	struct store_path path;

	if (snprintf(path.text, sizeof(path.text), "%s/%s", folder, name) >= (int)sizeof(path.text))
		path.text[0] = '\0'; /* names nothing, where a cut one might name something else */
	else
		replace_all(path.text + strlen(folder) + 1, '/', SLASH_IN_FILE_NAME);
	return path;
}

void store_restore_name(char *file_name)
{
	replace_all(file_name, SLASH_IN_FILE_NAME, '/');
}

struct store_path store_id_path(const char *folder, uint64_t id, const char *suffix)
{
	struct store_path path;

	snprintf(path.text, sizeof(path.text), "%s/%016" PRIx64 "%s", folder, id, suffix);
	return path;
}

uint64_t store_parse_id(const char *name)
{
	return strspn(name, "0123456789abcdef") == ID_DIGITS ? strtoull(name, NULL, 16) : 0;
}

int store_check_name(const char *kind, const char *name, struct err *err)
{
	/* An image may be named by a registry's reference, such as [::1]:5000/team/app. */
	bool is_image = !strncmp(kind, "image", strlen("image"));
	const char *marks = is_image ? "._-:@+/[]" : "._-:@+";
	size_t len = is_image && name[0] == '[';

	while (isalnum((unsigned char)name[len]) || (len && name[len] && strchr(marks, name[len])))
		len++;
	if (!len || name[len] || len > NAME_MAX_CHARS)
		return err_set(err, EINVAL,
			       "'%.210s' is not a valid %s name (use up to %d letters, digits and "
			       "%s, starting with a letter or digit)",
			       name, kind, NAME_MAX_CHARS, marks);
	return 0;
}

int store_check_new_name(const struct store *store, const char *name, bool is_image,
			 struct err *err)
{
	int rc = store_check_name(is_image ? "image" : "snapshot", name, err);

	if (rc)
		return rc;
	if (store_reference_id(store, store_path("snapshots", name).text))
		return err_set(
			err, EEXIST,
			"a snapshot named %s already exists, and snapshots never change (pick "
			"another name, or run: vmm snapshot rm %s)",
			name, name);
	if (!is_image && store_reference_id(store, store_path("images", name).text))
		return err_set(err, EEXIST, "an image named %s already exists (pick another name)",
			       name);
	return 0;
}

int store_each(const struct store *store, const char *folder, store_visit_fn *visit, void *context)
{
	struct dirent **entries;
	int count = scandirat(store->dir, folder, &entries, NULL, alphasort);
	int rc = 0;

	if (count < 0)
		return -errno;
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (!rc && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
			rc = visit(context, name);
		free(entries[i]);
	}
	free(entries);
	return rc;
}

int store_sync(const struct store *store, const char *path, struct err *err)
{
	SCOPED_FD fd = openat(store->dir, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || fsync(fd))
		return err_sys(err, errno, "cannot flush %s/%s", store->path, path);
	return 0;
}

int store_read(const struct store *store, const char *path, struct manifest *manifest,
	       struct err *err)
{
	SCOPED_BUF bytes = {0};
	int rc = file_read(store->dir, path, &bytes, MANIFEST_MAX_BYTES);

	if (rc == -ENOENT && store_reference_id(store, path))
		return err_set(err, EBADMSG, "it is damaged: its manifest is missing");
	if (rc)
		return err_sys(err, rc, "cannot read %s/%s", store->path, path);
	return manifest_decode(manifest, buf_slice(&bytes), err);
}

void store_peek_config(const struct store *store, const char *path, struct buf *config)
{
	SCOPED_FD fd = openat(store->dir, path, O_RDONLY | O_CLOEXEC);
	off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
	void *bytes =
		size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
	struct err ignored;

	if (bytes == MAP_FAILED)
		return;

	struct slice found = manifest_peek_config((struct slice){bytes, (size_t)size});

	if (found.len && !image_config_check(found, &ignored))
		buf_append(config, found.data, found.len);
	munmap(bytes, (size_t)size);
}

int store_load(struct store *store, const char *path, struct manifest *manifest, struct err *err)
{
	int rc = store_read(store, path, manifest, err);

	if (rc || manifest->durable || !strcmp(manifest->boot_id, store_boot_id(store)))
		return rc;
	manifest_free(manifest);
	return err_set(err, ESTALE,
		       "the host restarted before it was flushed to disk, so it may be incomplete "
		       "(vmm snapshot --sync waits for the flush)");
}

static int write_manifest(const struct store *store, const char *path, const struct buf *encoded,
			  bool durably, struct err *err)
{
	if (encoded->failed)
		return err_sys(err, ENOMEM, "cannot encode a manifest");

	SCOPED_FD fd = openat(store->dir, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int rc = fd < 0 ? -errno : fd_write_all(fd, encoded->data, encoded->len);

	if (!rc && durably && fsync(fd))
		rc = -errno;
	if (rc && fd >= 0)
		unlinkat(store->dir, path, 0);
	return rc ? err_sys(err, rc, "cannot write a manifest in %s", store->path) : 0;
}

int store_add(struct store *store, struct manifest *manifest, struct buf *encoded, struct err *err)
{
	text_copy(manifest->boot_id, sizeof(manifest->boot_id), store_boot_id(store));
	manifest_encode(manifest, encoded);
	return write_manifest(store, store_id_path("manifests", manifest->id, "").text, encoded,
			      false, err);
}

/* Temporary files all live in manifests/, where collection finds any that a crash left. */
static int move_into_place(const struct store *store, const char *temporary, const char *path)
{
	int rc = renameat(store->dir, temporary, store->dir, path) ? -errno : 0;

	if (rc)
		unlinkat(store->dir, temporary, 0);
	return rc;
}

int store_lock_manifest(const struct store *store, uint64_t id, struct err *err)
{
	struct store_path path = store_id_path("manifests", id, "");

	/* The holder before this one may have replaced the file. */
	for (struct stat held, current;;) {
		SCOPED_FD fd = openat(store->dir, path.text, O_RDONLY | O_CLOEXEC);

		if (fd < 0 || flock(fd, LOCK_EX) || fstat(fd, &held) ||
		    fstatat(store->dir, path.text, &current, 0))
			return err_sys(err, errno, "cannot lock %s/%s", store->path, path.text);
		if (held.st_ino == current.st_ino)
			return fd_take(&fd);
	}
}

int store_replace(const struct store *store, const struct manifest *manifest, struct err *err)
{
	struct store_path temporary = store_id_path("manifests", new_id(), ".tmp");
	SCOPED_BUF encoded = {0};

	manifest_encode(manifest, &encoded);

	int rc = write_manifest(store, temporary.text, &encoded, manifest->durable, err);

	if (rc)
		return rc;
	rc = move_into_place(store, temporary.text,
			     store_id_path("manifests", manifest->id, "").text);
	if (rc)
		return err_sys(err, rc, "cannot write a manifest in %s", store->path);
	return manifest->durable ? store_sync(store, "manifests", err) : 0;
}

int store_refer(const struct store *store, const char *path, uint64_t id, bool replace,
		struct err *err)
{
	bool nested = strchr(path, '/') != strrchr(path, '/');
	struct store_path target =
		store_id_path(nested ? "../../manifests" : "../manifests", id, "");
	int rc;

	if (replace) {
		struct store_path temporary = store_id_path("manifests", new_id(), ".tmp");

		rc = symlinkat(target.text, store->dir, temporary.text)
			     ? -errno
			     : move_into_place(store, temporary.text, path);
	} else {
		rc = symlinkat(target.text, store->dir, path) ? -errno : 0;
	}
	return rc ? err_sys(err, rc, "cannot create %s/%s", store->path, path) : 0;
}

uint64_t store_reference_id(const struct store *store, const char *path)
{
	char target[64];
	ssize_t len = readlinkat(store->dir, path, target, sizeof(target) - 1);

	if (len < ID_DIGITS)
		return 0;
	target[len] = '\0';
	return store_parse_id(target + len - ID_DIGITS);
}
