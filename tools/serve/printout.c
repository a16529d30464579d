#include "tools/serve/printout.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/serve/tenant.h"
#include "vmm/base/fd.h"

#define READ_BYTES (32 * KIB)
#define MAX_ERRORS_BYTES (64 * KIB)
#define MAX_LINE_BYTES MIB

struct printout {
	struct program program; /* its pid is 0 unless it is still to be reaped */
	struct buf unsent, errors;
	line_fn *convert;
};

static void release(struct exchange *exchange)
{
	struct printout *printout = exchange->state;

	if (printout->program.pid) {
		kill(printout->program.pid, SIGKILL);
		program_reap(&printout->program);
	}
	buf_free(&printout->unsent);
	buf_free(&printout->errors);
	free(printout);
	exchange->tenant->printouts--;
}

/* Closes the pipe at its end, or once `text` has more than `most`. */
static void read_pipe(int *pipe, struct buf *text, size_t most)
{
	uint8_t *room = text->len <= most ? buf_reserve(text, READ_BYTES) : NULL;
	ssize_t n = room ? read(*pipe, room, READ_BYTES) : 0;

	if (n > 0)
		text->len += (size_t)n;
	else if (!n || errno != EINTR)
		fd_close(pipe);
}

/* Returns once more has been printed, or the command has been reaped. */
static int await_more(struct exchange *exchange, uint64_t deadline, struct err *err)
{
	struct printout *printout = exchange->state;
	struct program *program = &printout->program;
	size_t had = printout->unsent.len;

	while (program->out >= 0 || program->errors >= 0) {
		struct pollfd pipes[3] = {{program->out, POLLIN, 0}, {program->errors, POLLIN, 0}};
		int rc = exchange_poll(exchange, pipes, ARRAY_LEN(pipes), deadline);

		if (rc)
			return err_set(err, ETIMEDOUT, "it took too long");
		if (pipes[1].revents)
			read_pipe(&program->errors, &printout->errors, MAX_ERRORS_BYTES);
		if (pipes[0].revents)
			read_pipe(&program->out, &printout->unsent, MAX_LINE_BYTES);
		if (printout->unsent.len > had)
			return 0;
	}

	int status = program_reap(program);

	program->pid = 0;
	return status ? program_explain(buf_slice(&printout->errors), status, err) : 0;
}

int printout_start(struct exchange *exchange, const struct word_list *arguments, uint64_t deadline,
		   struct err *err)
{
	struct printout *printout = calloc(1, sizeof(*printout));
	struct program program;

	if (!printout)
		return err_sys(err, ENOMEM, "cannot run vmm");
	exchange->state = printout;
	exchange->release = release;
	if (++exchange->tenant->printouts > MAX_PRINTOUTS_PER_KEY)
		return err_set(err, EAGAIN, "a key may read at most %d diffs and trails at once",
			       MAX_PRINTOUTS_PER_KEY);

	int rc = program_start_tied(exchange->server, arguments, NULL, &program, err);

	if (rc)
		return rc;
	printout->program = program;
	return await_more(exchange, deadline, err);
}

static void pass_on(const struct server *server, struct printout *printout, struct buf *out)
{
	struct slice rest = buf_slice(&printout->unsent);

	if (!printout->convert) {
		buf_append(out, rest.data, rest.len);
		rest.len = 0;
	}
	for (const uint8_t *end; rest.len && (end = memchr(rest.data, '\n', rest.len));) {
		size_t len = (size_t)(end - rest.data) + 1;

		printout->convert(server, (struct slice){rest.data, len}, out);
		rest = (struct slice){end + 1, rest.len - len};
	}
	buf_consume(&printout->unsent, printout->unsent.len - rest.len);
}

static int produce(struct exchange *exchange, struct buf *out)
{
	struct printout *printout = exchange->state;
	struct err unheard;

	pass_on(exchange->server, printout, out);
	if (out->len)
		return 1;
	if (!printout->program.pid)
		return printout->unsent.len || printout->unsent.failed ? -EIO : 0;
	return await_more(exchange, 0, &unheard) ? -EIO : 1;
}

int printout_reply(struct exchange *exchange, const char *type, line_fn *convert)
{
	struct printout *printout = exchange->state;

	printout->convert = convert;
	return reply_stream(exchange, 200, type, LENGTH_UNKNOWN, produce);
}
