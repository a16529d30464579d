/* Python, through the guest's `py --json`. Its lines are as untrusted as any other output. */
#include "tools/mcp/arguments.h"
#include "tools/mcp/run.h"
#include "tools/mcp/toolbox.h"
#include "vmm/client/interpreter.h"

/* Room for the largest image, or for the longest `repr` that the interpreter gives. */
#define MAX_LINE_BYTES (8 * MIB)
/* A parsed value costs a hundred times its text, so these are counted first. */
#define MAX_LINE_VALUES 100000

struct cell {
	struct run *run;
	struct buf line;
	bool is_line_too_long;
	size_t lost_lines, lost_images;
	struct err why_lost; /* the last of those images */
};

static void add_line(struct clip *clip, struct slice text)
{
	const struct buf *before = &clip->tail;

	if (before->len && before->data[before->len - 1] != '\n')
		clip_add(clip, slice_of_str("\n"));
	clip_add(clip, text);
	if (text.len && text.data[text.len - 1] != '\n')
		clip_add(clip, slice_of_str("\n"));
}

static void take_result(struct cell *cell, const json_t *event)
{
	const json_t *png = json_object_get(event, "png");
	const json_t *image = png ? png : json_object_get(event, "jpeg");
	SCOPED_BUF bytes = {0};

	add_line(&cell->run->out, argument_bytes(event, "text"));
	if (!image)
		return;
	/* What cannot be decoded is empty, and is refused as that. */
	ignore_failure(output_decode_base64(image, &bytes));
	if (output_add_image(&cell->run->call->output, buf_slice(&bytes), &cell->why_lost))
		cell->lost_images++;
}

static void take_error(struct cell *cell, const json_t *event)
{
	struct slice traceback = argument_bytes(event, "traceback");
	struct slice name = argument_bytes(event, "name"), value = argument_bytes(event, "value");
	SCOPED_BUF summary = {0};

	buf_append(&summary, name.data, name.len);
	buf_printf(&summary, ": ");
	buf_append(&summary, value.data, value.len);
	add_line(&cell->run->err, traceback.len ? traceback : buf_slice(&summary));
}

static bool has_too_many_values(struct slice line)
{
	size_t count = 0;
	bool in_string = false;

	for (size_t at = 0; at < line.len; at++) {
		uint8_t byte = line.data[at];

		at += byte == '\\';
		in_string ^= byte == '"';
		count += !in_string && (byte == ',' || byte == '[' || byte == '{');
	}
	return count > MAX_LINE_VALUES;
}

static void take_line(struct cell *cell)
{
	json_t *event = cell->is_line_too_long || has_too_many_values(buf_slice(&cell->line))
				? NULL
				: json_loadb((const char *)cell->line.data, cell->line.len,
					     JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
	const char *type = json_string_value(json_object_get(event, "type"));

	if (!type)
		cell->lost_lines++;
	else if (!strcmp(type, "stdout"))
		clip_add(&cell->run->out, argument_bytes(event, "text"));
	else if (!strcmp(type, "stderr"))
		clip_add(&cell->run->err, argument_bytes(event, "text"));
	else if (!strcmp(type, "result"))
		take_result(cell, event);
	else if (!strcmp(type, "error"))
		take_error(cell, event);
	json_decref(event);
	cell->line.len = 0;
	cell->is_line_too_long = false;
}

static void take_stdout(void *context, struct slice bytes)
{
	struct cell *cell = context;

	while (bytes.len) {
		const uint8_t *newline = memchr(bytes.data, '\n', bytes.len);
		size_t len = newline ? (size_t)(newline - bytes.data) + 1 : bytes.len;

		cell->is_line_too_long |= cell->line.len + len > MAX_LINE_BYTES;
		if (!cell->is_line_too_long)
			buf_append(&cell->line, bytes.data, len);
		if (newline)
			take_line(cell);
		bytes = (struct slice){bytes.data + len, bytes.len - len};
	}
}

static int ensure_server(struct box *box, struct err *err)
{
	struct dialer dialer = sandbox_dialer(&box->sandbox);
	const char *program;
	int rc = box->python ? 0 : interpreter_ensure(&dialer, NULL, &program, err);

	if (!rc && !box->python)
		box->python = program;
	return rc;
}

static void report(const struct cell *cell)
{
	const struct run *run = cell->run;
	struct output *output = &run->call->output;
	int status = exec_exit_status(&run->result);

	if (cell->lost_images)
		output_note(output, "cut: %zu of the images cannot be shown: %s", cell->lost_images,
			    cell->why_lost.text);
	if (cell->lost_lines)
		output_note(output, "cut: %zu of the values cannot be shown (print less of them)",
			    cell->lost_lines);
	run_report_end(run);
	if (status && (status != 1 || !run->err.total))
		output_note(output, "exit status %d", status);
	if (!output->text.len)
		output_note(output, "no output");
}

int tool_run_python(struct call *call, struct err *err)
{
	SCOPED_RUN run = run_new(call);
	struct cell cell = {.run = &run};
	int rc = call_open_box(call, err);

	if (rc || (rc = ensure_server(call->box, err)))
		return rc;

	const char *const argv[] = {call->box->python, "--json", "-", NULL};

	run.options.argv = argv;
	run.input = argument_bytes(call->arguments, "code");
	run.take_stdout = take_stdout;
	run.context = &cell;
	rc = run_program(&run, err);
	buf_free(&cell.line);
	if (rc || exec_exit_status(&run.result) > 1)
		call->box->python = NULL; /* the program or its server may have gone */
	run_report_output(&run);
	if (!rc)
		report(&cell);
	return rc;
}
