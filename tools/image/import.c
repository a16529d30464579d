#include "tools/image/import.h"

#include <stdio.h>

#include "tools/image/arch.h"
#include "tools/image/bounds.h"
#include "tools/image/content.h"
#include "tools/image/tree.h"
#include "tools/image/xattrs.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"

/* Linux's device numbers have 12 and 20 bits. */
#define MAX_MAJOR 0xfffU
#define MAX_MINOR 0xfffffU
#define SHA256_HEX_DIGITS 64

struct import {
	struct volume volume;
	struct tree tree;
	struct progress progress;
	struct arch_votes arch_votes;
	uint64_t bytes_declared, bytes_copied;
	bool has_digest_names;
};

static void show_progress(struct import *import, const struct source *source)
{
	if (!progress_is_due(&import->progress))
		return;

	int percent = source_percent(source);
	char share[16] = "";

	if (percent >= 0)
		snprintf(share, sizeof(share), " (%d%%)", percent);
	progress_show(&import->progress, "importing: %u files, %s%s", import->tree.names_made,
		      format_size(import->bytes_copied).text, share);
}

/* Goes by the header, so that a source that is too large is refused before it is read. */
static int admit_data(struct import *import, struct archive_entry *entry, struct err *err)
{
	uint64_t size = (uint64_t)archive_entry_size(entry);
	la_int64_t offset, len;

	if (size > IMAGE_MAX_FILE_BYTES)
		return err_set(err, EFBIG, "it exceeds the limit of %s for one file",
			       format_size(IMAGE_MAX_FILE_BYTES).text);
	if (archive_entry_sparse_reset(entry) == 0)
		import->bytes_declared += size;
	while (archive_entry_sparse_next(entry, &offset, &len) == ARCHIVE_OK)
		import->bytes_declared += (uint64_t)len;
	if (import->bytes_declared > IMAGE_MAX_DATA_BYTES)
		return err_set(err, EFBIG, "the image exceeds the limit of %s of data",
			       format_size(IMAGE_MAX_DATA_BYTES).text);
	return 0;
}

static int stream_data(struct import *import, struct source *source, struct content *content,
		       struct err *err)
{
	struct archive_entry *entry = source->entry;
	uint64_t size = (uint64_t)archive_entry_size(entry), offset;
	struct slice data;
	int rc;

	while ((rc = source_read(source, &data, &offset, err)) > 0) {
		if (data.len == 0)
			continue;
		if (offset < content->position || !range_fits(offset, data.len, size))
			return err_set(err, EILSEQ, "its data does not match its header");
		if (offset == 0 && (archive_entry_perm(entry) & 0111))
			arch_vote(&import->arch_votes, archive_entry_pathname(entry), data);
		rc = volume_result(content_write(content, offset, data.data, data.len), err);
		if (rc < 0)
			return rc;
		import->bytes_copied += data.len;
		show_progress(import, source);
	}
	return rc < 0 ? rc : volume_result(content_finish(content, size), err);
}

static int copy_data(struct import *import, struct source *source, ext2_ino_t ino, struct err *err)
{
	struct content content;
	int rc = admit_data(import, source->entry, err);

	if (rc < 0)
		return rc;
	rc = volume_result(content_init(&content, &import->volume, ino), err);
	if (rc == 0)
		rc = stream_data(import, source, &content, err);
	content_fini(&content);
	return rc;
}

static int check_link_target(const char *target, struct err *err)
{
	if (!target || !target[0])
		return err_set(err, EINVAL, "it is a link with no target");
	if (strlen(target) > IMAGE_MAX_TARGET_BYTES)
		return err_set(err, ENAMETOOLONG, "its target exceeds the limit of %u bytes",
			       IMAGE_MAX_TARGET_BYTES);
	return 0;
}

static int describe_inode(struct archive_entry *entry, struct inode_spec *spec, struct err *err)
{
	uint64_t uid = (uint64_t)archive_entry_uid(entry), gid = (uint64_t)archive_entry_gid(entry);
	dev_t major = archive_entry_rdevmajor(entry), minor = archive_entry_rdevminor(entry);

	*spec = (struct inode_spec){
		.mode = xattrs_entry_mode(entry),
		.uid = (uint32_t)uid,
		.gid = (uint32_t)gid,
		.mtime = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
		.major = (uint32_t)major,
		.minor = (uint32_t)minor,
		.target = archive_entry_symlink(entry),
	};
	if (uid >= UINT32_MAX || gid >= UINT32_MAX)
		return err_set(err, ERANGE, "its owner or group is out of range");

	switch (spec->mode & S_IFMT) {
	case S_IFLNK:
		return check_link_target(spec->target, err);
	case S_IFCHR:
	case S_IFBLK:
		if (major > MAX_MAJOR || minor > MAX_MINOR)
			return err_set(err, ERANGE, "its device number is out of range");
		return 0;
	case S_IFREG:
	case S_IFDIR:
	case S_IFIFO:
	case S_IFSOCK:
		return 0;
	default:
		return err_set(err, EINVAL, "its file type is unknown");
	}
}

static int copy_entry(struct import *import, struct source *source, const char *path,
		      struct err *err)
{
	struct archive_entry *entry = source->entry;
	const char *link_target = archive_entry_hardlink(entry);
	struct inode_spec spec;
	ext2_ino_t ino;

	if (link_target)
		return check_link_target(link_target, err)
			       ?: tree_add_hard_link(&import->tree, path, link_target, err);

	int rc = describe_inode(entry, &spec, err);
	if (rc == 0)
		rc = tree_add(&import->tree, path, &spec, &ino, err);
	if (rc == 0)
		rc = xattrs_copy(&import->volume, ino, entry, err);
	if (rc == 0 && S_ISREG(spec.mode) && archive_entry_size(entry) != 0)
		rc = copy_data(import, source, ino, err);
	return rc;
}

/* Whether `path` is one of the ways in which container tools name a layer by its hash. */
static bool is_digest_name(const char *path)
{
	path += strspn(path, "./");
	return strncmp(path, "blobs/sha", strlen("blobs/sha")) == 0 ||
	       strspn(path, "0123456789abcdef") == SHA256_HEX_DIGITS;
}

static int copy_entries(struct import *import, struct source *source, struct err *err)
{
	int rc;

	while ((rc = source_next(source, err)) > 0) {
		const char *path = archive_entry_pathname(source->entry);

		if (!path)
			return err_set(err, EILSEQ, "the archive is damaged: an entry has no name");
		import->has_digest_names |= is_digest_name(path);
		rc = copy_entry(import, source, path, err);
		if (rc < 0)
			return rc == -ENOSPC ? rc : err_wrap(err, rc, "%.200s", path);
		show_progress(import, source);
	}
	return rc;
}

static int check_is_root(const struct import *import, struct err *err)
{
	const struct tree *tree = &import->tree;

	if (tree->names_made == 0)
		return err_set(err, ENODATA, "it is empty");
	if (import->has_digest_names &&
	    (tree_root_has(tree, "oci-layout") || tree_root_has(tree, "manifest.json")))
		return err_set(err, EMEDIUMTYPE,
			       "it is an OCI or `docker save` archive of layers (give a root tar, "
			       "such as `docker export` writes)");
	return 0;
}

int import_root(struct source *source, int fd, const char **arch, struct err *err)
{
	struct import import = {0};
	int rc = volume_init(&import.volume, fd, err);

	import.progress = progress_begin();
	if (rc == 0)
		rc = tree_init(&import.tree, &import.volume, err);
	if (rc == 0)
		rc = copy_entries(&import, source, err);
	if (rc == 0)
		rc = check_is_root(&import, err);
	if (rc == 0)
		rc = tree_write(&import.tree, err);
	if (rc == 0)
		rc = volume_finish(&import.volume, err);
	*arch = arch_winner(&import.arch_votes);

	progress_end(&import.progress);
	tree_fini(&import.tree);
	volume_fini(&import.volume);
	return rc;
}
