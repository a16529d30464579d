#include "tools/image/bundle.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tools/image/import.h"
#include "tools/image/oci_json.h"
#include "vmm/base/fd.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"

/* The longest that a tool writes is that of a SHA-512 blob. */
#define PATH_BYTES 256

struct member {
	char path[PATH_BYTES]; /* first, so that a member is its own key */
	char target[PATH_BYTES];
	bool is_link;
	uint64_t offset, size;
};

static int compare_paths(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* Appends `path` without its dots and spare slashes. False if it is too long or climbs out. */
static bool append_path(char to[static PATH_BYTES], const char *path)
{
	size_t end = strlen(to);

	for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
		size_t len = strcspn(path, "/");

		if (len == 2 && memcmp(path, "..", 2) == 0) {
			const char *slash = memrchr(to, '/', end);

			if (end == 0)
				return false;
			end = slash ? (size_t)(slash - to) : 0;
		} else if (len != 1 || path[0] != '.') {
			if (end + len + 2 > PATH_BYTES)
				return false;
			if (end)
				to[end++] = '/';
			memcpy(to + end, path, len);
			end += len;
		}
		to[end] = '\0';
		path += len;
	}
	return true;
}

/* Leaves the target empty if it lies outside. */
static void describe_link(struct member *member, struct archive_entry *entry)
{
	const char *hard = archive_entry_hardlink(entry), *soft = archive_entry_symlink(entry);
	char *target = member->target;

	member->is_link = hard || soft;
	if (hard && append_path(target, hard))
		return;
	if (!hard && soft && soft[0] != '/' && append_path(target, member->path) &&
	    append_path(target, "..") && append_path(target, soft))
		return;
	target[0] = '\0';
}

static int add_member(struct bundle *bundle, const struct source *source, struct err *err)
{
	struct archive_entry *entry = source->entry;
	struct member member = {
		.offset = source->tape.kept_offset + source_data_position(source),
		.size = (uint64_t)archive_entry_size(entry),
	};

	if (!append_path(member.path, archive_entry_pathname(entry) ?: ""))
		return 0;
	describe_link(&member, entry);
	if (!member.is_link && archive_entry_filetype(entry) != AE_IFREG)
		return 0;
	if (!range_fits(member.offset, member.size, IMAGE_MAX_DATA_BYTES))
		return err_set(err, EFBIG, "it exceeds the limit of %s of data",
			       format_size(IMAGE_MAX_DATA_BYTES).text);

	struct member *copy = malloc(sizeof(*copy)), **found = NULL;
	if (copy) {
		*copy = member;
		found = (struct member **)tsearch(copy, &bundle->members, compare_paths);
	}
	if (!found || *found != copy)
		free(copy);
	if (!found)
		return err_set(err, ENOMEM, "out of memory");
	**found = member;
	return 0;
}

/* Whether container tools write such an entry before their first blob. */
static bool may_precede_blobs(const char *path)
{
	static const char *const names[] = {
		"", "blobs", "oci-layout", "index.json", "manifest.json", "repositories", "ingest",
	};
	char clean[PATH_BYTES] = "";

	if (!append_path(clean, path))
		return false;
	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		if (strcmp(clean, names[i]) == 0)
			return true;
	return false;
}

static bool has_list_of_images(const struct bundle *bundle)
{
	return bundle_has(bundle, "oci-layout") || bundle_has(bundle, "manifest.json");
}

static int scan(struct bundle *bundle, struct source *source, struct progress *progress,
		struct err *err)
{
	bool has_blobs = false;
	int rc;

	for (unsigned count = 1; (rc = source_next(source, err)) > 0; count++) {
		const char *path = archive_entry_pathname(source->entry) ?: "";

		has_blobs |= is_digest_name(path);
		/* More than that make it a root, such as a data set that is named by hashes. */
		if (count > BUNDLE_MAX_MEMBERS || (!has_blobs && !may_precede_blobs(path)))
			return 0;
		rc = add_member(bundle, source, err);
		if (rc < 0)
			return rc;
		if (progress_is_due(progress))
			progress_show(progress, "importing: read %s",
				      format_size(source->tape.position).text);
	}
	return rc < 0 ? rc : has_blobs && has_list_of_images(bundle);
}

int bundle_from_tar(struct bundle *bundle, struct source *source, struct err *err)
{
	struct progress progress = progress_begin();

	*bundle = (struct bundle){.fd = source->tape.kept_fd, .is_tar = true};

	int rc = scan(bundle, source, &progress, err);
	progress_end(&progress);
	return rc;
}

/* A web application's root may well have a manifest.json too. */
static bool has_docker_manifest(const struct bundle *bundle)
{
	json_auto_t *list = NULL;
	SCOPED_BUF text = {0};
	struct err ignored;

	return bundle_read_json(bundle, "manifest.json", &text, &ignored) == 0 &&
	       oci_json_parse(buf_slice(&text), &list, &ignored) == 0 &&
	       json_object_get(json_array_get(list, 0), "Layers");
}

bool bundle_from_directory(struct bundle *bundle, int fd)
{
	*bundle = (struct bundle){.fd = fd};
	return bundle_has(bundle, "oci-layout") || has_docker_manifest(bundle);
}

void bundle_fini(struct bundle *bundle)
{
	tdestroy(bundle->members, free);
	bundle->members = NULL;
}

bool bundle_has(const struct bundle *bundle, const char *path)
{
	if (bundle->is_tar)
		return tfind(path, &bundle->members, compare_paths);
	return faccessat(bundle->fd, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int open_member(const struct bundle *bundle, const char *path, uint64_t *size)
{
	char clean[PATH_BYTES] = "";

	if (path[0] == '/' || !append_path(clean, path))
		return -EXDEV;
	path = clean;
	for (unsigned hops = 0; hops < IMAGE_MAX_LINK_HOPS; hops++) {
		struct member **found =
			(struct member **)tfind(path, &bundle->members, compare_paths);

		if (!found)
			return path[0] ? -ENOENT : -EXDEV;
		path = (*found)->target;
		if ((*found)->is_link)
			continue;
		*size = (*found)->size;
		if (lseek(bundle->fd, (off_t)(*found)->offset, SEEK_SET) < 0)
			return -errno;

		int fd = fcntl(bundle->fd, F_DUPFD_CLOEXEC, 0);
		return fd < 0 ? -errno : fd;
	}
	return -ELOOP;
}

static int open_beneath(const struct bundle *bundle, const char *path, uint64_t *size)
{
	/* Without O_NONBLOCK, a FIFO would hold the open up for ever. */
	struct open_how how = {
		.flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS,
	};
	SCOPED_FD fd = (int)syscall(SYS_openat2, bundle->fd, path, &how, sizeof(how));
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return -errno;
	*size = (uint64_t)status.st_size;
	return S_ISREG(status.st_mode) ? fd_take(&fd) : -EBADFD;
}

int bundle_open(const struct bundle *bundle, const char *path, uint64_t *size, struct err *err)
{
	int fd = (bundle->is_tar ? open_member : open_beneath)(bundle, path, size);

	switch (fd) {
	case -ENOENT:
		return err_set(err, fd, "%.200s is missing", path);
	case -EXDEV:
		return err_set(err, fd, "%.200s leads outside the image's own files", path);
	case -EBADFD:
		return err_set(err, fd, "%.200s is not a regular file", path);
	default:
		return fd < 0 ? err_sys(err, fd, "cannot open %.200s", path) : fd;
	}
}

int bundle_read_json(const struct bundle *bundle, const char *path, struct buf *text,
		     struct err *err)
{
	uint64_t size = 0;
	SCOPED_FD fd = bundle_open(bundle, path, &size, err);

	if (fd < 0)
		return fd;

	int rc = oci_check_size(OCI_MANIFEST, size, err) ?: oci_read_json(fd, size, text, err);
	return rc < 0 ? err_wrap(err, rc, "%.200s", path) : 0;
}
