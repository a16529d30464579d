#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "snapshot/trail.h"
#include "vmm/base/fd.h"
#include "vmm/cli/cli.h"

#define FOLLOW_EVERY_US 100000
/* Every line starts so, and times of one length sort as text. */
#define TIME_PREFIX_BYTES strlen("{\"time\":\"2000-01-01T00:00:00.000Z")

struct reader {
	int fd;
	struct buf text; /* not printed yet; its last line may be still being written */
};

static int read_more(struct reader *reader)
{
	return reader->fd < 0 ? 0 : fd_read_to_end(reader->fd, &reader->text, 4 * TRAIL_FILE_BYTES);
}

static struct slice whole_lines(const struct reader *reader)
{
	const struct buf *text = &reader->text;
	const uint8_t *end = text->len ? memrchr(text->data, '\n', text->len) : NULL;

	return (struct slice){text->data, end ? (size_t)(end - text->data) + 1 : 0};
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
	int rc = next < 0 && errno != ENOENT ? -errno : read_more(reader);

	if (rc || next < 0 || is_same_file(reader->fd, next))
		return rc;
	fd_close(&reader->fd);
	reader->fd = fd_take(&next);
	reader->text.len = whole_lines(reader).len;
	return read_more(reader);
}

static struct slice first_line(struct slice lines)
{
	const uint8_t *end = lines.len ? memchr(lines.data, '\n', lines.len) : NULL;

	return (struct slice){lines.data, end ? (size_t)(end - lines.data) + 1 : 0};
}

/* Within one millisecond, traffic comes after what may have caused it and before what ends it. */
static bool comes_before_traffic(struct slice line, struct slice traffic)
{
	static const char *const ends[] = {"\"event\":\"result\"", "\"event\":\"end\"",
					   "\"event\":\"stop\"", "\"event\":\"pause\""};

	if (!line.len || !traffic.len)
		return line.len;

	int order = memcmp(line.data, traffic.data,
			   min_u64(TIME_PREFIX_BYTES, min_u64(line.len, traffic.len)));

	for (size_t i = 0; !order && i < ARRAY_LEN(ends); i++)
		order = memmem(line.data, line.len, ends[i], strlen(ends[i])) != NULL;
	return order <= 0;
}

/* The keeper writes ASCII, so escaping matters only for a file that something else has touched. */
static int print_merged(struct reader readers[TRAIL_PARTS])
{
	struct slice rest[TRAIL_PARTS];

	for (int part = 0; part < TRAIL_PARTS; part++)
		rest[part] = whole_lines(&readers[part]);
	while (rest[TRAIL_MAIN].len || rest[TRAIL_NETWORK].len) {
		bool is_main = comes_before_traffic(first_line(rest[TRAIL_MAIN]),
						    first_line(rest[TRAIL_NETWORK]));
		struct slice *from = &rest[is_main ? TRAIL_MAIN : TRAIL_NETWORK];
		struct slice line = first_line(*from);

		print_text(line, TEXT_LINES);
		*from = (struct slice){from->data + line.len, from->len - line.len};
	}
	for (int part = 0; part < TRAIL_PARTS; part++)
		buf_consume(&readers[part].text, whole_lines(&readers[part]).len);
	return fflush(stdout) ? -errno : 0;
}

static int catch_up_with_all(struct reader readers[TRAIL_PARTS], const struct store *store,
			     const char *id, bool older)
{
	int rc = 0;

	for (int part = 0; !rc && part < TRAIL_PARTS; part++)
		rc = catch_up(&readers[part], store, trail_path(id, part, older));
	return rc;
}

static int audit(struct client *client, const struct arguments *arguments, struct err *err)
{
	const struct store *store = &client->store;
	struct reader readers[TRAIL_PARTS] = {{.fd = -1}, {.fd = -1}};
	char id[SANDBOX_ID_BYTES];
	int rc = trail_resolve(store, arguments->operands.word[0], id, err);

	if (rc)
		return rc;
	rc = catch_up_with_all(readers, store, id, true);
	for (bool more = true; !rc && more;) {
		enum sandbox_state state =
			arguments->follow ? sandbox_dir_probe(store, id, NULL) : SANDBOX_IS_GONE;

		more = state == SANDBOX_IS_RUNNING || state == SANDBOX_IS_PAUSED;
		if (arguments->follow)
			usleep(FOLLOW_EVERY_US);
		if (!(rc = catch_up_with_all(readers, store, id, false)))
			rc = print_merged(readers);
	}
	for (int part = 0; part < TRAIL_PARTS; part++) {
		fd_close(&readers[part].fd);
		buf_free(&readers[part].text);
	}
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
