#include "tools/image/source.h"

#include <unistd.h>

#include "vmm/base/text.h"

#define TAR_BLOCK_BYTES 512
#define MAX_PADDING_BYTES (64 * MIB)

static const char *library_message(const struct source *source)
{
	return archive_error_string(source->archive) ?: "unreadable data";
}

static int read_error(const struct source *source, struct err *err)
{
	int cause = archive_errno(source->archive);

	if (source->tape_failure) {
		*err = source->tape_err;
		return source->tape_failure;
	}
	/* libarchive gives EILSEQ, EINVAL or no errno for what it cannot parse. */
	if (cause > 0 && cause != EILSEQ && cause != EINVAL)
		return err_sys(err, cause, "%.300s", library_message(source));
	if (source->links)
		return err_set(err, EIO, "%s", library_message(source));
	return err_set(err, EILSEQ, "the archive is truncated or damaged: %s",
		       library_message(source));
}

static la_ssize_t read_tape(struct archive *archive, void *context, const void **data)
{
	static const uint8_t zeros[TAR_BLOCK_BYTES];
	struct source *source = context;
	struct slice chunk;
	int rc = tape_next(&source->tape, &chunk, &source->tape_err);

	(void)archive;
	if (rc < 0) {
		source->tape_failure = rc;
		return ARCHIVE_FATAL;
	}
	/* `umoci insert` ends a layer with the last byte of its last file. */
	if (rc == 0 && source->is_layer && !source->is_padded) {
		chunk = (struct slice){zeros, -source->tape.position % TAR_BLOCK_BYTES};
		source->is_padded = true;
	}
	*data = chunk.data;
	return (la_ssize_t)chunk.len;
}

static la_int64_t skip_tape(struct archive *archive, void *context, la_int64_t len)
{
	struct source *source = context;

	(void)archive;
	return (la_int64_t)tape_skip(&source->tape, (uint64_t)len);
}

static int start_tar(struct source *source, struct err *err)
{
	struct archive *archive = source->archive = archive_read_new();

	if (!archive || !source->entry)
		return err_set(err, ENOMEM, "out of memory");
	archive_read_support_format_tar(archive);
	archive_read_support_format_empty(archive);
	if (archive_read_open2(archive, source, NULL, read_tape, skip_tape, NULL) == ARCHIVE_OK)
		return 0;
	if (source->tape_failure || archive_errno(archive) != EILSEQ)
		return read_error(source, err);
	return err_set(err, EILSEQ,
		       "it is not a tar archive (give a directory, or a tar that is plain or "
		       "compressed with gzip, xz, zstd or bzip2)");
}

int source_open_tar(struct source *source, int fd, int spool_fd, struct err *err)
{
	*source = (struct source){.entry = archive_entry_new()};
	if (isatty(fd))
		return err_set(err, EINVAL, "it is a terminal (pipe a tar in, or name a file)");
	return tape_open(&source->tape, fd, spool_fd, err) ?: start_tar(source, err);
}

int source_open_layer(struct source *source, int fd, const struct oci_descriptor *layer,
		      struct err *err)
{
	*source = (struct source){.entry = archive_entry_new(), .is_layer = true};
	return tape_open_layer(&source->tape, fd, layer, err) ?: start_tar(source, err);
}

int source_rewind(struct source *source, struct err *err)
{
	archive_read_free(source->archive);
	tape_rewind(&source->tape);
	return start_tar(source, err);
}

int source_open_directory(struct source *source, const char *path, struct err *err)
{
	SCOPED_BUF root = {0};
	struct stat status;

	*source = (struct source){.entry = archive_entry_new()};
	if (stat(path, &status) < 0)
		return err_sys(err, errno, "cannot open it");
	/* The dot follows `path` if it is a symbolic link, though no other link is followed. */
	buf_printf(&root, "%s/.", path);
	source->prefix_len = root.len;
	source->owned_by_user = status.st_uid == geteuid() && geteuid() != 0;
	source->archive = archive_read_disk_new();
	source->links = archive_entry_linkresolver_new();
	if (root.failed || !source->entry || !source->archive || !source->links)
		return err_set(err, ENOMEM, "out of memory");

	archive_entry_linkresolver_set_strategy(source->links, ARCHIVE_FORMAT_TAR);
	archive_read_disk_set_symlink_physical(source->archive);
	archive_read_disk_set_behavior(source->archive, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
								ARCHIVE_READDISK_NO_FFLAGS);
	if (archive_read_disk_open(source->archive, (const char *)root.data) != ARCHIVE_OK)
		return read_error(source, err);
	return 0;
}

void source_close(struct source *source)
{
	archive_entry_linkresolver_free(source->links);
	archive_entry_free(source->entry);
	archive_read_free(source->archive);
	tape_close(&source->tape);
}

/* Returns 0 at the end of the tape, or 1 if that is more than `limit` bytes away. */
static int drain(struct tape *tape, uint64_t limit, struct err *err)
{
	uint64_t start = tape->position;
	struct slice chunk;
	int rc = tape->stream ? 1 : 0;

	while (rc > 0 && tape->position - start <= limit)
		rc = tape_next(tape, &chunk, err);
	return rc;
}

int source_check_digest(struct source *source, struct err *err)
{
	struct err verdict;

	if (drain(&source->tape, IMAGE_MAX_DATA_BYTES, &verdict) != -EBADMSG)
		return 0;
	*err = verdict;
	return -EBADMSG;
}

/* A layer needs no end marker, since its digest shows that it is whole. */
static int end_layer(struct source *source, struct err *err)
{
	int rc = drain(&source->tape, MAX_PADDING_BYTES, err);

	if (rc > 0)
		return err_set(err, EFBIG, "what follows its end exceeds the limit of %s",
			       format_size(MAX_PADDING_BYTES).text);
	if (rc == 0 && source->data_end > source->tape.position)
		return err_set(err, EILSEQ, "the archive is truncated inside its last file");
	return rc;
}

static int end_tar(struct source *source, struct err *err)
{
	int64_t end = archive_filter_bytes(source->archive, 0);

	/* libarchive accepts a tar that stops between two entries, without the closing zeros. */
	if (end > 0 && end - archive_read_header_position(source->archive) < TAR_BLOCK_BYTES)
		return err_set(err, EILSEQ, "the archive is truncated: it has no end marker");

	/* Reaches gzip's checksum, and spares the writer of a pipe its SIGPIPE. */
	int rc = drain(&source->tape, MAX_PADDING_BYTES, err);
	return rc < 0 ? rc : 0;
}

uint64_t source_data_position(const struct source *source)
{
	return (uint64_t)archive_filter_bytes(source->archive, 0);
}

static int next_in_tar(struct source *source, struct err *err)
{
	int status = archive_read_next_header2(source->archive, source->entry);

	if (status == ARCHIVE_EOF)
		return source->is_layer ? end_layer(source, err) : end_tar(source, err);
	source->data_end = source_data_position(source);
	if (archive_entry_sparse_count(source->entry) == 0)
		source->data_end += (uint64_t)archive_entry_size(source->entry);
	/*
	 * We stay in the C locale, where libarchive fails to convert a name that is not ASCII and
	 * hands over its bytes. In a UTF-8 locale it would normalise them.
	 */
	if (status == ARCHIVE_WARN && strstr(library_message(source), "can't be converted"))
		return 1;
	return status == ARCHIVE_OK ? 1 : read_error(source, err);
}

/* Takes out of the entry what is true only of the host. */
static int detach_from_host(struct source *source, struct err *err)
{
	struct archive_entry *entry = source->entry;
	SCOPED_BUF path = {0};

	buf_printf(&path, ".%s", archive_entry_pathname(entry) + source->prefix_len);
	if (path.failed)
		return err_set(err, ENOMEM, "out of memory");
	archive_entry_copy_pathname(entry, (const char *)path.data);

	if (source->owned_by_user && archive_entry_uid(entry) == geteuid())
		archive_entry_set_uid(entry, 0);
	if (source->owned_by_user && archive_entry_gid(entry) == getegid())
		archive_entry_set_gid(entry, 0);
	/* A private work directory must not become a root that users cannot enter. */
	if (path.len == 1) {
		archive_entry_acl_clear(entry);
		archive_entry_set_perm(entry, 0755);
		archive_entry_set_uid(entry, 0);
		archive_entry_set_gid(entry, 0);
	}
	return 0;
}

static int directory_error(const struct source *source, struct err *err)
{
	const char *path = archive_entry_pathname(source->entry);
	int rc = read_error(source, err);

	return path ? err_wrap(err, rc, "%.200s", path) : rc;
}

static int next_in_directory(struct source *source, struct err *err)
{
	struct archive_entry *entry = source->entry, *deferred;
	int status = archive_read_next_header2(source->archive, entry);

	if (status == ARCHIVE_EOF)
		return 0;
	if (status != ARCHIVE_OK || archive_read_disk_descend(source->archive) != ARCHIVE_OK)
		return directory_error(source, err);
	/* libarchive would find this too, but it loses the cause. */
	if (archive_entry_filetype(entry) == AE_IFDIR &&
	    access(archive_entry_pathname(entry), R_OK | X_OK) < 0 && errno == EACCES)
		return err_sys(err, errno, "cannot read %.200s", archive_entry_pathname(entry));

	int rc = detach_from_host(source, err);
	if (rc < 0)
		return rc;
	/* Marks the later names of a file as hard links. The tar strategy defers nothing. */
	archive_entry_linkify(source->links, &entry, &deferred);
	return 1;
}

int source_next(struct source *source, struct err *err)
{
	return source->links ? next_in_directory(source, err) : next_in_tar(source, err);
}

int source_read(struct source *source, struct slice *data, uint64_t *offset, struct err *err)
{
	const void *bytes;
	la_int64_t position;
	int status = archive_read_data_block(source->archive, &bytes, &data->len, &position);

	if (status == ARCHIVE_EOF)
		return 0;
	if (status != ARCHIVE_OK)
		return read_error(source, err);
	data->data = bytes;
	*offset = (uint64_t)position;
	return 1;
}
