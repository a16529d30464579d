#include "tools/mcp/arguments.h"
#include "tools/mcp/run.h"
#include "tools/mcp/toolbox.h"

/* `list` becomes an array for exec_options.env, of strings that are in `texts`. */
static int read_variables(json_t *map, struct buf *texts, struct buf *list, struct err *err)
{
	const char *name, *text;
	json_t *value;

	json_object_foreach (map, name, value) {
		if (!*name || strchr(name, '=') || !json_c_string(value))
			return err_set(err, EINVAL,
				       "the variable '%.100s' needs a name without '=', and a "
				       "value without NUL",
				       name);
		buf_printf(texts, "%s=%s", name, json_string_value(value));
		buf_append(texts, "", 1);
	}
	for (size_t at = 0; !texts->failed && at < texts->len; at += strlen(text) + 1) {
		text = (const char *)texts->data + at;
		buf_append(list, &text, sizeof(text));
	}
	text = NULL;
	buf_append(list, &text, sizeof(text));
	return texts->failed || list->failed ? err_sys(err, ENOMEM, "cannot read env") : 0;
}

int tool_run_command(struct call *call, struct err *err)
{
	SCOPED_RUN run = run_new(call);
	SCOPED_BUF texts = {0};
	SCOPED_BUF variables = {0};
	const char *command;
	int rc = argument_text(call->arguments, "command", &command, err);

	if (rc || (rc = argument_text(call->arguments, "cwd", &run.options.cwd, err)) ||
	    (rc = read_variables(json_object_get(call->arguments, "env"), &texts, &variables, err)))
		return rc;

	const char *argv[] = {"/bin/bash", "-c", command ? command : "", NULL};

	run.options.argv = argv;
	run.options.env = (const char *const *)variables.data;
	run.input = argument_bytes(call->arguments, "stdin");
	rc = run_program(&run, err);
	if (!rc && run_found_nothing(&run)) {
		argv[0] = "/bin/sh";
		rc = run_program(&run, err);
	}
	run_report_output(&run);
	if (rc)
		return rc;
	run_report_end(&run);
	output_note(&call->output, "exit status %d", exec_exit_status(&run.result));
	return 0;
}
