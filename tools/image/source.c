#include "tools/image/source.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/fd.h"

#define READ_BYTES (256 * KIB)
#define TAR_BLOCK_BYTES 512
#define MAX_PADDING_BYTES (64 * MIB)

static const char *library_message(const struct source *source)
{
	return archive_error_string(source->archive) ?: "unreadable data";
}

static int read_error(const struct source *source, struct err *err)
{
	int cause = archive_errno(source->archive);

	/* libarchive gives EILSEQ, EINVAL or no errno for what it cannot parse. */
	if (cause > 0 && cause != EILSEQ && cause != EINVAL)
		return err_sys(err, cause, "%.300s", library_message(source));
	if (source->links)
		return err_set(err, EIO, "%s", library_message(source));
	return err_set(err, EILSEQ, "the archive is truncated or damaged: %s",
		       library_message(source));
}

/*
 * zlib takes gzip off, and passes anything else through. libarchive's own gzip filter ignores the
 * checksum, and would import damaged files without a word.
 */
static la_ssize_t read_stream(struct archive *archive, void *context, const void **data)
{
	struct source *source = context;
	int len = gzread(source->stream, source->buffer, READ_BYTES), status;

	gzerror(source->stream, &status);
	if (status == Z_ERRNO)
		archive_set_error(archive, errno, "cannot read it");
	else if (status != Z_OK)
		archive_set_error(archive, EINVAL, "bad gzip data");
	*data = source->buffer;
	return status == Z_OK ? len : ARCHIVE_FATAL;
}

/* Takes *fd. */
static int open_tar(struct source *source, int *fd, const struct stat *status, struct err *err)
{
	if (isatty(*fd))
		return err_set(err, EINVAL, "it is a terminal (pipe a tar in, or name a file)");

	struct archive *archive = source->archive = archive_read_new();
	source->buffer = malloc(READ_BYTES);
	if (!archive || !source->buffer || !(source->stream = gzdopen(*fd, "r")))
		return err_set(err, ENOMEM, "out of memory");
	fd_take(fd);
	/* zlib copies nothing for a read of at least twice its buffer. */
	gzbuffer(source->stream, READ_BYTES / 4);
	if (S_ISREG(status->st_mode))
		source->file_bytes = (uint64_t)status->st_size;

	archive_read_support_filter_xz(archive);
	archive_read_support_filter_zstd(archive);
	archive_read_support_filter_bzip2(archive);
	archive_read_support_format_tar(archive);
	archive_read_support_format_empty(archive);
	if (archive_read_open(archive, source, NULL, read_stream, NULL) == ARCHIVE_OK)
		return 0;
	if (archive_errno(archive) != EILSEQ)
		return read_error(source, err);
	return err_set(err, EILSEQ,
		       "it is not a tar archive (give a directory, or a tar that is plain or "
		       "compressed with gzip, xz, zstd or bzip2)");
}

static int open_directory(struct source *source, const char *path, const struct stat *status,
			  struct err *err)
{
	SCOPED_BUF root = {0};

	/* The dot follows `path` if it is a symbolic link, though no other link is followed. */
	buf_printf(&root, "%s/.", path);
	source->prefix_len = root.len;
	source->owned_by_user = status->st_uid == geteuid() && geteuid() != 0;
	source->archive = archive_read_disk_new();
	source->links = archive_entry_linkresolver_new();
	if (root.failed || !source->archive || !source->links)
		return err_set(err, ENOMEM, "out of memory");

	archive_entry_linkresolver_set_strategy(source->links, ARCHIVE_FORMAT_TAR);
	archive_read_disk_set_symlink_physical(source->archive);
	archive_read_disk_set_behavior(source->archive, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
								ARCHIVE_READDISK_NO_FFLAGS);
	if (archive_read_disk_open(source->archive, (const char *)root.data) != ARCHIVE_OK)
		return read_error(source, err);
	return 0;
}

int source_open(struct source *source, const char *path, struct err *err)
{
	bool is_stdin = strcmp(path, "-") == 0;
	struct stat status;

	*source = (struct source){.entry = archive_entry_new()};
	SCOPED_FD fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				: open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0 || fstat(fd, &status) < 0)
		return err_sys(err, errno, "cannot open it");
	if (!source->entry)
		return err_set(err, ENOMEM, "out of memory");
	if (S_ISDIR(status.st_mode) && !is_stdin)
		return open_directory(source, path, &status, err);
	return open_tar(source, &fd, &status, err);
}

void source_close(struct source *source)
{
	archive_entry_linkresolver_free(source->links);
	archive_entry_free(source->entry);
	archive_read_free(source->archive);
	if (source->stream)
		gzclose(source->stream);
	free(source->buffer);
}

static int end_tar(struct source *source, struct err *err)
{
	int64_t end = archive_filter_bytes(source->archive, 0);
	const void *padding;
	la_ssize_t len = 1;

	/* libarchive accepts a tar that stops between two entries, without the closing zeros. */
	if (end > 0 && end - archive_read_header_position(source->archive) < TAR_BLOCK_BYTES)
		return err_set(err, EILSEQ, "the archive is truncated: it has no end marker");
	/* Reaches gzip's checksum, and spares the writer of a pipe its SIGPIPE. */
	for (uint64_t total = 0; len > 0 && total < MAX_PADDING_BYTES; total += READ_BYTES)
		len = read_stream(source->archive, source, &padding);
	return len < 0 ? read_error(source, err) : 0;
}

static int next_in_tar(struct source *source, struct err *err)
{
	int status = archive_read_next_header2(source->archive, source->entry);

	if (status == ARCHIVE_EOF)
		return end_tar(source, err);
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

int source_percent(const struct source *source)
{
	if (source->file_bytes == 0)
		return -1;
	return (int)min_u64(100, (uint64_t)gzoffset(source->stream) * 100 / source->file_bytes);
}
