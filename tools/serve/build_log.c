#include "tools/serve/build_log.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define KEPT_LOGS 8
#define MAX_LOG_BYTES (2 * MIB)
/* About what an entry takes besides its text. */
#define ENTRY_BYTES 128
#define MAX_LINE_BYTES (4 * KIB)
#define CHECK_EVERY_MS 250
#define FAILURE_MARK "vmm: "

void build_log_open(struct build_log *log)
{
	SCOPED_LOCK(&log->version->shelf->lock);
	size_t kept = 0;

	EACH_VERSION (version, log->version->shelf) {
		if (version->log && version->state != VERSION_BUILDING && ++kept >= KEPT_LOGS) {
			json_decref(version->log);
			version->log = NULL;
		}
	}
	log->version->log = json_array();
}

static void hide_store(const struct build_log *log, struct slice text, struct buf *out)
{
	const char *path = log->version->shelf->server->client.store.path;
	size_t len = strlen(path);

	for (const uint8_t *found; text.len && (found = memmem(text.data, text.len, path, len));) {
		size_t before = (size_t)(found - text.data);

		buf_append(out, text.data, before);
		buf_append(out, "~", 1);
		text = (struct slice){found + len, text.len - before - len};
	}
	buf_append(out, text.data, text.len);
}

void build_log_add(struct build_log *log, const char *level, struct slice text)
{
	SCOPED_BUF shown = {0};

	log->bytes += text.len + ENTRY_BYTES;
	if (log->bytes > MAX_LOG_BYTES && strcmp(level, "error") != 0) {
		if (log->is_cut)
			return;
		log->is_cut = true;
		level = "warn";
		text = slice_of_str("the log is full, so the rest of the output is left out");
	}
	hide_store(log, text, &shown);

	SCOPED_LOCK(&log->version->shelf->lock);

	json_array_append_new(log->version->log,
			      json_pack("[o, s, o]", json_count(clock_ns(CLOCK_REALTIME)), level,
					json_text(buf_slice(&shown))));
}

struct reader {
	struct build_log *log;
	struct buf line; /* so far */
	struct buf tail; /* the latest bytes, which end with the reason for any failure */
};

static void end_line(struct reader *reader)
{
	static const char failure[] = FAILURE_MARK "cannot "; /* it is logged as the reason */
	struct slice line = buf_slice(&reader->line);
	const uint8_t *mark =
		line.len ? memmem(line.data, line.len, failure, strlen(failure)) : NULL;

	if (mark)
		line.len = (size_t)(mark - line.data);
	if (line.len)
		build_log_add(reader->log, "info", line);
	reader->line.len = 0;
}

static void take_output(struct reader *reader, const uint8_t *bytes, size_t len)
{
	buf_append(&reader->tail, bytes, len);
	buf_consume(&reader->tail, reader->tail.len - min_u64(reader->tail.len, MAX_LINE_BYTES));
	for (size_t i = 0; i < len && !reader->log->is_cut; i++) {
		bool ends = bytes[i] == '\n' || bytes[i] == '\r';
		bool continues_character = (bytes[i] & 0xc0) == 0x80;

		if (ends || reader->line.len >= MAX_LINE_BYTES + (continues_character ? 3 : 0))
			end_line(reader);
		if (!ends)
			buf_append(&reader->line, &bytes[i], 1);
	}
}

static int follow(struct reader *reader, int pipe, struct err *err)
{
	const struct version *version = reader->log->version;
	uint8_t bytes[16 * KIB];

	for (;;) {
		if (version->is_removed)
			return err_set(err, ECANCELED, "the template was deleted");
		if (monotonic_ns() >= reader->log->deadline)
			return err_set(err, ETIMEDOUT,
				       "the build took over %" PRIu64
				       " seconds (vmm serve --build-seconds sets that)",
				       version->shelf->server->build_seconds);
		if (fd_wait(pipe, POLLIN, monotonic_ns() + CHECK_EVERY_MS * NS_PER_MS))
			continue;

		ssize_t len = read(pipe, bytes, sizeof(bytes));

		if (len > 0)
			take_output(reader, bytes, (size_t)len);
		else if (!len || errno != EINTR)
			return 0;
	}
}

/* vmm's message is its last line, which may start with the end of a step's output. */
static int explain(const struct reader *reader, int status, struct err *err)
{
	SCOPED_BUF text = {0};

	hide_store(reader->log, buf_slice(&reader->tail), &text);
	while (text.len && text.data[text.len - 1] == '\n')
		text.len--;

	const uint8_t *newline = text.len ? memrchr(text.data, '\n', text.len) : NULL;
	size_t start = newline ? (size_t)(newline - text.data) : 0;
	const uint8_t *mark = text.len ? memmem(text.data + start, text.len - start, FAILURE_MARK,
						strlen(FAILURE_MARK))
				       : NULL;

	if (!mark || status != EXIT_VMM_FAILED)
		return err_set(err, EIO, "vmm ended with status %d", status);
	mark += strlen(FAILURE_MARK);
	return err_set(err, EIO, "%.*s", (int)(text.data + text.len - mark), (const char *)mark);
}

int build_log_run(struct build_log *log, const struct word_list *arguments,
		  const struct word_list *env, struct err *err)
{
	struct reader reader = {.log = log};
	struct program program;
	int rc = program_start_tied(log->version->shelf->server, arguments, env, &program, err);

	if (rc)
		return rc;
	if ((rc = follow(&reader, program.errors, err)))
		kill(program.pid, SIGKILL);
	end_line(&reader);

	int status = program_reap(&program);

	if (!rc && status)
		rc = explain(&reader, status, err);
	buf_free(&reader.line);
	buf_free(&reader.tail);
	return rc;
}
