#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "snapshot/trail.h"
#include "vmm/base/fd.h"
#include "vmm/cli/cli.h"

#define FOLLOW_EVERY_US 100000

struct reader {
	int fd;
	struct buf partial; /* a line that is still being written */
};

/* The keeper writes ASCII, so the escaping matters only for a file that something else has touched.
 */
static int print_new_lines(struct reader *reader)
{
	struct buf *text = &reader->partial;
	int rc = reader->fd < 0 ? 0 : fd_read_to_end(reader->fd, text, 4 * TRAIL_FILE_BYTES);
	const uint8_t *end = text->len ? memrchr(text->data, '\n', text->len) : NULL;
	size_t whole = end ? (size_t)(end - text->data) + 1 : 0;

	print_text((struct slice){text->data, whole}, TEXT_LINES);
	buf_consume(text, whole);
	return rc ? rc : fflush(stdout) ? -errno : 0;
}

static bool is_same_file(int a, int b)
{
	struct stat left, right;

	return !fstat(a, &left) && !fstat(b, &right) && left.st_ino == right.st_ino;
}

/* Finishes the file that it has, and goes on to the one at `path` if that is another. */
static int catch_up(struct reader *reader, const struct store *store, struct store_path path)
{
	SCOPED_FD next = openat(store->dir, path.text, O_RDONLY | O_CLOEXEC);
	int rc = next < 0 && errno != ENOENT ? -errno : print_new_lines(reader);

	if (rc || next < 0 || is_same_file(reader->fd, next))
		return rc;
	fd_close(&reader->fd);
	reader->fd = fd_take(&next);
	reader->partial.len = 0;
	return print_new_lines(reader);
}

static int audit(struct client *client, const struct arguments *arguments, struct err *err)
{
	const struct store *store = &client->store;
	struct reader reader = {.fd = -1};
	char id[SANDBOX_ID_BYTES];
	int rc = trail_resolve(store, arguments->operands.word[0], id, err);

	if (rc)
		return rc;
	rc = catch_up(&reader, store, trail_path(id, true));
	for (bool more = true; !rc && more;) {
		enum sandbox_state state =
			arguments->follow ? sandbox_dir_probe(store, id, NULL) : SANDBOX_IS_GONE;

		more = state == SANDBOX_IS_RUNNING || state == SANDBOX_IS_PAUSED;
		if (arguments->follow)
			usleep(FOLLOW_EVERY_US);
		rc = catch_up(&reader, store, trail_path(id, false));
	}
	fd_close(&reader.fd);
	buf_free(&reader.partial);
	return rc ? err_sys(err, rc, "cannot show the audit trail of %s", id) : 0;
}

const struct command command_audit = {
	.name = "audit",
	.operands = "ID",
	.summary = "Print what was done with a sandbox, as JSON lines",
	.details = "It works after vmm rm too. Rollback takes nothing out of it.",
	.example = "vmm audit --follow \"$id\"",
	.options = OPTIONS_FOLLOW | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.run = audit,
};
