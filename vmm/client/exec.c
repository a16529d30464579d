#include "vmm/client/exec.h"

#include "vmm/base/text.h"
#include "vmm/client/exec_pump.h"
#include "vmm/client/exec_result.h"
#include "vmm/client/local_io.h"

/* Well above what an honest agent has. */
#define MAX_LISTING_BYTES (16 * MIB)
#define TRUE_MS 60000

/* Leaves out what has its default value, which also suits agents that are older than a field. */
static void put_unless_zero(struct buf *fields, uint16_t tag, uint64_t value)
{
	if (value)
		put_u64(fields, tag, value);
}

int exec_make_request(const struct exec_options *options, struct buf *request, struct err *err)
{
	SCOPED_BUF fields = {0};

	for (const char *const *arg = options->argv; *arg; arg++)
		put_str(&fields, TAG_ARG, *arg);
	for (const char *const *variable = options->env; variable && *variable; variable++) {
		if (**variable == '=' || !strchr(*variable, '='))
			return err_set(err, EINVAL,
				       "the variable '%s' is not of the form NAME=value",
				       *variable);
		put_str(&fields, TAG_ENV, *variable);
	}
	put_str(&fields, TAG_CWD, options->cwd);
	put_str(&fields, TAG_USER, options->user);
	put_unless_zero(&fields, TAG_TIMEOUT_MS, options->timeout_ms);
	put_unless_zero(&fields, TAG_STDIN, options->interactive);
	put_unless_zero(&fields, TAG_PTY, options->tty);
	put_unless_zero(&fields, TAG_DETACH, options->detach);
	put_unless_zero(&fields, TAG_NO_NET, options->no_net);
	for (const char *const *dir = options->writable; dir && *dir; dir++)
		put_str(&fields, TAG_WRITABLE, *dir);
	if (options->tty)
		local_terminal_put_size(&fields);
	return agent_put_request(request, AGENT_EXEC, &fields, err);
}

int exec_run(const struct dialer *dialer, const struct exec_options *options,
	     struct exec_result *result, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	int rc = exec_make_request(options, &stream.out, err);

	*result = (struct exec_result){0};
	if (rc || (rc = agent_dial(dialer, &stream, err)))
		return rc;
	return exec_pump(dialer, &stream, options, result, err);
}

int exec_true(const struct dialer *dialer, struct err *err)
{
	static const char *const argv[] = {"true", NULL};
	struct exec_options options = {
		.argv = argv, .capture = true, .capture_limit = KIB, .timeout_ms = TRUE_MS};
	SCOPED_EXEC_RESULT result = {0};
	int rc = exec_run(dialer, &options, &result, err);

	if (rc != -EINVAL && rc != -EACCES && rc != -ENOENT && rc != -ENOTDIR)
		return rc;
	/* The image's user or directory is unusable, but a request can name others. */
	options.user = "0";
	options.cwd = "/";
	exec_result_free(&result);
	return exec_run(dialer, &options, &result, err);
}

int exec_follow(const struct dialer *dialer, const struct exec_options *options,
		struct exec_result *result, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	int rc = agent_dial(dialer, &stream, err);

	*result = (struct exec_result){0};
	return rc ? rc : exec_pump(dialer, &stream, options, result, err);
}

int exec_attach(const struct dialer *dialer, uint64_t command, const struct exec_options *options,
		struct exec_result *result, struct err *err)
{
	struct exec_options relevant = {
		.interactive = options->interactive,
		.capture = options->capture,
		.capture_limit = options->capture_limit,
	};
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};

	*result = (struct exec_result){0};
	put_u64(&fields, TAG_COMMAND, command);

	int rc = agent_call(dialer, AGENT_ATTACH, &fields, &stream, err);

	return rc ? rc : exec_pump(dialer, &stream, &relevant, result, err);
}

int exec_signal(const struct dialer *dialer, uint64_t command, int signal, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct frame reply;

	put_u64(&fields, TAG_COMMAND, command);
	put_u64(&fields, TAG_SIGNAL, (uint64_t)signal);

	int rc = agent_call(dialer, AGENT_SIGNAL, &fields, &stream, err);

	return rc ? rc : agent_stream_expect_ok(&stream, &reply, err);
}

/* The strings with this tag, made harmless and joined by spaces. */
static const char *safe_text(struct buf *text, struct fields *in, uint16_t tag)
{
	struct slice rest = in->all, value;

	for (bool first = true; field_next_tagged(&rest, tag, &value); first = false) {
		const char *word = value_str(value);

		in->bad |= !word;
		buf_append(text, " ", !first);
		text_escape(text, slice_of_str(word ? word : ""), TEXT_ONE_LINE);
	}
	buf_append(text, "", 1);
	return text->failed ? "" : (const char *)text->data;
}

static int report_command(struct slice payload, exec_listing_fn *report, void *context,
			  struct err *err)
{
	struct fields in = fields_of(payload);
	SCOPED_BUF user = {0};
	SCOPED_BUF command_line = {0};
	struct exec_listing listing = {0};

	listing.attached = get_u64_or(&in, TAG_ATTACHED, 0);
	listing.tty = get_u64_or(&in, TAG_PTY, 0);
	listing.user = safe_text(&user, &in, TAG_USER);
	listing.command_line = safe_text(&command_line, &in, TAG_ARG);
	exec_result_read_identity(&listing.result, &in);
	listing.result.wall_us = get_u64_max(&in, TAG_WALL_US, INT64_MAX);
	if (has_field(&in, TAG_OUTCOME))
		exec_result_read_exit(&listing.result, &in);
	if (in.bad)
		return agent_stream_garbled(err);
	report(context, &listing);
	return 0;
}

int exec_list(const struct dialer *dialer, exec_listing_fn *report, void *context, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	struct frame frame;
	size_t bytes = 0;
	int rc = agent_call(dialer, AGENT_COMMANDS, &(struct buf){0}, &stream, err);

	if (!rc)
		rc = agent_stream_flush(&stream, err);
	while (!rc && !(rc = agent_stream_next(&stream, &frame, err)) && frame.type != FRAME_OK) {
		bytes += FRAME_HEADER_BYTES + frame.payload.len;
		if (frame.type != AGENT_COMMAND || bytes > MAX_LISTING_BYTES)
			return agent_stream_garbled(err);
		rc = report_command(frame.payload, report, context, err);
	}
	return rc;
}
