/* snapshot export and snapshot import. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "snapshot/archive.h"
#include "vmm/base/fd.h"
#include "vmm/base/progress.h"
#include "vmm/cli/catalog.h"

static void show_progress(void *progress, uint64_t done, uint64_t total)
{
	if (progress_is_due(progress))
		progress_show(progress, "%s of %s", format_size(done).text,
			      format_size(total).text);
}

static int export_to(struct store *store, const char *name, int fd, struct err *err)
{
	struct progress progress = progress_begin();
	int rc = archive_export(store, name, &(struct archive){fd, show_progress, &progress}, err);

	progress_end(&progress);
	return rc;
}

/* The file appears only when it is whole, so a failure leaves an older one as it was. */
static int export_to_file(struct store *store, const char *name, const char *path, struct err *err)
{
	SCOPED_BUF temporary = {0};
	struct stat status;
	bool in_place = !stat(path, &status) && !S_ISREG(status.st_mode);

	buf_printf(&temporary, "%s.%08" PRIx32 ".partial", path, (uint32_t)new_id());
	if (temporary.failed)
		return err_sys(err, ENOMEM, "cannot create %s", path);

	const char *written = in_place ? path : (const char *)temporary.data;
	SCOPED_FD fd =
		open(written, O_WRONLY | O_CLOEXEC | (in_place ? 0 : O_CREAT | O_EXCL), 0600);
	int rc = fd < 0 ? err_sys(err, errno, "cannot create %s", path)
			: export_to(store, name, fd, err);

	if (!rc && !in_place && (fsync(fd) || rename(written, path)))
		rc = err_sys(err, errno, "cannot write %s", path);
	if (rc && !in_place)
		unlink(written);
	return rc;
}

static int export(struct client *client, const struct arguments *arguments, struct err *err)
{
	const char *name = arguments->operands.word[0], *path = arguments->operands.word[1];
	int rc = catalog_require(&client->store, "snapshots", name, err);

	if (rc)
		return rc;
	if (path && strcmp(path, "-") != 0)
		rc = export_to_file(&client->store, name, path, err);
	else if (isatty(STDOUT_FILENO))
		rc = err_set(err, EINVAL, "stdout is a terminal (name a file)");
	else
		rc = export_to(&client->store, name, STDOUT_FILENO, err);
	return rc ? err_wrap(err, rc, "cannot export snapshot %s", name) : 0;
}

static int import(struct client *client, const struct arguments *arguments, struct err *err)
{
	const char *path = arguments->operands.word[0], *wanted = arguments->operands.word[1];
	bool from_stdin = !strcmp(path, "-");
	SCOPED_FD fd = from_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	struct progress progress = progress_begin();
	char name[NAME_BYTES];

	if (fd < 0)
		return err_sys(err, errno, "cannot open %s", path);

	int rc = wanted ? store_check_new_name(&client->store, wanted, false, err) : 0;

	text_copy(name, sizeof(name), wanted ? wanted : "");
	if (!rc)
		rc = archive_import(&client->store, &(struct archive){fd, show_progress, &progress},
				    name, err);
	progress_end(&progress);
	if (rc)
		return err_wrap(err, rc, "cannot import %s", from_stdin ? "stdin" : path);
	puts(name);
	return 0;
}

const struct command command_snapshot_export = {
	.name = "snapshot export",
	.operands = "NAME [FILE]",
	.summary = "Write a snapshot as one compressed, self-contained file",
	.details = "With no FILE, or with -, it goes to stdout.",
	.example = "vmm snapshot export ready ready.vmm",
	.min_operands = 1,
	.max_operands = 2,
	.run = export,
};

const struct command command_snapshot_import = {
	.name = "snapshot import",
	.operands = "FILE [NAME]",
	.summary = "Add an exported snapshot to the store, and print its name",
	.details = "FILE may be - for stdin. Without NAME it keeps the name that it had.",
	.example = "vmm snapshot import ready.vmm",
	.min_operands = 1,
	.max_operands = 2,
	.run = import,
};
