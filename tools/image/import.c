#include "tools/image/import.h"

#include <stdio.h>

#include "tools/image/arch.h"
#include "tools/image/bounds.h"
#include "tools/image/compact.h"
#include "tools/image/file_writer.h"
#include "tools/image/tree.h"
#include "tools/image/xattrs.h"
#include "vmm/base/fd.h"
#include "vmm/base/progress.h"
#include "vmm/base/text.h"
#include "vmm/client/image.h"

/* Linux's device numbers have 12 and 20 bits. */
#define MAX_MAJOR 0xfffU
#define MAX_MINOR 0xfffffU
#define SHA256_HEX_DIGITS 64
#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

struct import {
	struct image_draft draft;
	struct volume volume;
	struct tree tree;
	struct progress progress;
	struct arch_votes arch_votes;
	uint64_t bytes_declared, bytes_copied;
	uint64_t input_bytes, input_bytes_done; /* in all, if known; in finished layers */
	bool has_digest_names;
};

static void show_progress(struct import *import, const struct source *source)
{
	if (!progress_is_due(&import->progress))
		return;

	uint64_t done = import->input_bytes_done + tape_bytes_read(&source->tape);
	char share[16] = "";

	if (import->input_bytes)
		snprintf(share, sizeof(share), " (%d%%)",
			 (int)min_u64(100, done * 100 / import->input_bytes));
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

static int stream_data(struct import *import, struct source *source, struct file_writer *writer,
		       struct err *err)
{
	struct archive_entry *entry = source->entry;
	uint64_t size = (uint64_t)archive_entry_size(entry), offset;
	struct slice data;
	int rc;

	while ((rc = source_read(source, &data, &offset, err)) > 0) {
		if (data.len == 0)
			continue;
		if (offset < writer->position || !range_fits(offset, data.len, size))
			return err_set(err, EILSEQ, "its data does not match its header");
		if (offset == 0 && (archive_entry_perm(entry) & 0111))
			arch_vote(&import->arch_votes, archive_entry_pathname(entry), data);
		rc = volume_result(file_writer_put(writer, offset, data.data, data.len), err);
		if (rc < 0)
			return rc;
		import->bytes_copied += data.len;
		show_progress(import, source);
	}
	return rc < 0 ? rc : volume_result(file_writer_finish(writer, size), err);
}

static int copy_data(struct import *import, struct source *source, ext2_ino_t ino, struct err *err)
{
	struct file_writer writer;
	int rc = admit_data(import, source->entry, err);

	if (rc < 0)
		return rc;
	rc = volume_result(file_writer_init(&writer, &import->volume, ino), err);
	if (rc == 0)
		rc = stream_data(import, source, &writer, err);
	file_writer_fini(&writer);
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
		spec->mode = S_IFLNK | 0777; /* as Linux makes every one */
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

/* The first component of `path` that is a whiteout, and what follows it; or NULL. */
static const char *find_whiteout(const char *path)
{
	if (strncmp(path, WHITEOUT_PREFIX, strlen(WHITEOUT_PREFIX)) == 0)
		return path;
	path = strstr(path, "/" WHITEOUT_PREFIX);
	return path ? path + 1 : NULL;
}

static int apply_whiteout(struct tree *tree, const char *path, const char *whiteout,
			  struct err *err)
{
	int len = (int)strcspn(whiteout, "/"), prefix_len = strlen(WHITEOUT_PREFIX);
	bool is_opaque = len == strlen(OPAQUE_WHITEOUT) && !strncmp(whiteout, OPAQUE_WHITEOUT, len);
	SCOPED_BUF hidden = {0};

	if (len - prefix_len <= 2 && (int)strspn(whiteout + prefix_len, ".") == len - prefix_len)
		return err_set(err, EINVAL, "it is a whiteout that names no file");
	buf_printf(&hidden, "%.*s%.*s", (int)(whiteout - path), path,
		   is_opaque ? 1 : len - prefix_len, is_opaque ? "." : whiteout + prefix_len);
	if (hidden.failed)
		return err_set(err, ENOMEM, "out of memory");
	return tree_hide_lower(tree, (const char *)hidden.data, err);
}

/* OCI image specification, "Image Layer Filesystem Changeset". */
static int apply_change(struct import *import, struct source *source, const char *path,
			struct err *err)
{
	struct archive_entry *entry = source->entry;
	const char *whiteout = find_whiteout(path), *target = archive_entry_hardlink(entry);
	const char *linked_whiteout = target ? find_whiteout(target) : NULL;

	if (whiteout)
		return admit_data(import, entry, err)
			       ?: apply_whiteout(&import->tree, path, whiteout, err);
	/* A builder that links equal files may link an empty one to a whiteout. */
	if (linked_whiteout && !strchr(linked_whiteout, '/')) {
		archive_entry_set_hardlink(entry, NULL);
		archive_entry_set_filetype(entry, AE_IFREG);
	}
	return copy_entry(import, source, path, err);
}

bool is_digest_name(const char *path)
{
	path += strspn(path, "./");
	return strncmp(path, "blobs/sha", strlen("blobs/sha")) == 0 ||
	       strncmp(path, "sha256:", strlen("sha256:")) == 0 ||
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
		rc = (source->is_layer ? apply_change : copy_entry)(import, source, path, err);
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
			       "it is an archive of layers that starts with other files (unpack "
			       "it, and import the directory)");
	return 0;
}

/* Call import_fini whatever the result. */
static int import_init(struct import *import, struct store *store, const char *name,
		       struct err *err)
{
	*import = (struct import){.progress = progress_begin()};

	int rc = image_draft_begin(store, name, &import->draft, err);
	rc = rc ?: volume_init(&import->volume, import->draft.fd, err);
	return rc ?: tree_init(&import->tree, &import->volume, err);
}

static int import_publish(struct import *import, struct store *store, const char *name,
			  const char *arch, struct slice config, struct err *err)
{
	int rc = tree_write(&import->tree, err);

	rc = rc ?: volume_result(compact_volume(&import->volume), err);
	rc = rc ?: volume_finish(&import->volume, err);
	volume_fini(&import->volume);
	return rc ?: image_publish(store, &import->draft, name, arch, config, err);
}

static void import_fini(struct import *import)
{
	progress_end(&import->progress);
	tree_fini(&import->tree);
	volume_fini(&import->volume);
	image_draft_abandon(&import->draft);
}

int import_root(struct store *store, const char *name, struct source *source, struct err *err)
{
	struct import import;
	int rc = import_init(&import, store, name, err);

	import.input_bytes = source->tape.input_bytes;
	rc = rc ?: copy_entries(&import, source, err);
	rc = rc ?: check_is_root(&import, err);
	if (rc == 0)
		rc = import_publish(&import, store, name, arch_winner(&import.arch_votes),
				    (struct slice){0}, err);
	import_fini(&import);
	return rc;
}

static int stack_layer(struct import *import, const struct oci_descriptor *layer,
		       const struct oci_blobs *blobs, struct err *err)
{
	SCOPED_FD fd = blobs->open(blobs->context, layer, err);
	struct source source;

	if (fd < 0)
		return fd;
	int rc = source_open_layer(&source, fd, layer, err) ?: copy_entries(import, &source, err);
	if (rc == -EILSEQ)
		rc = source_check_digest(&source, err) ?: rc;
	source_close(&source);
	import->input_bytes_done += layer->size;
	return rc ?: tree_end_layer(&import->tree, err);
}

int oci_import(struct store *store, const char *name, const struct oci_image *image,
	       const struct oci_blobs *blobs, struct err *err)
{
	struct import import;
	int rc = import_init(&import, store, name, err);

	for (size_t i = 0; i < image->layer_count; i++)
		import.input_bytes += image->layers[i].size;
	for (size_t i = 0; rc == 0 && i < image->layer_count; i++) {
		rc = stack_layer(&import, &image->layers[i], blobs, err);
		if (rc < 0)
			rc = err_wrap(err, rc, "layer %zu of %zu", i + 1, image->layer_count);
	}
	rc = rc
		     ?: import_publish(&import, store, name, arch_of_host()->machine,
				       buf_slice(&image->config), err);
	import_fini(&import);
	return rc;
}
