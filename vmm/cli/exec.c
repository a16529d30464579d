#include <stdio.h>

#include "vmm/cli/execution.h"
#include "vmm/client/checkpoint.h"

static int execute_atomically(struct sandbox *sandbox, const struct exec_options *options,
			      struct exec_result *result, bool *rolled_back, struct err *err)
{
	struct dialer dialer = sandbox_dialer(sandbox);
	struct checkpoint before;
	struct err ignored; /* the first failure is the one to report */
	int rc = checkpoint_take(sandbox, NULL, HOLD_UNDO, &before, err);

	if (rc)
		return rc;
	if ((rc = exec_run(&dialer, options, result, err))) {
		ignore_failure(checkpoint_undo(&before, &ignored));
		return rc;
	}
	*rolled_back = exec_exit_status(result) != 0;
	return *rolled_back ? checkpoint_undo(&before, err) : checkpoint_release(&before, err);
}

static int execute(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct exec_result result = {0};
	struct exec_options options;
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	bool rolled_back = false;
	int status = read_exec_options(arguments, &options, err);

	if (!status)
		status = sandbox_find(client, arguments->operands.word[0], &sandbox, err);
	if (!status)
		status = arguments->atomic ? execute_atomically(&sandbox, &options, &result,
								&rolled_back, err)
					   : exec_run(&dialer, &options, &result, err);
	if (!status)
		status = show_result(
			arguments, &result, sandbox.id,
			arguments->atomic ? json_pack("{s:b}", "rolled_back", rolled_back) : NULL,
			err);
	if (status >= 0 && rolled_back && !arguments->json)
		fputs("vmm: the command failed, so the sandbox was rolled back\n", stderr);
	exec_result_free(&result);
	return status;
}

const struct command command_exec = {
	.name = "exec",
	.operands = "ID -- COMMAND [ARGUMENT]...",
	.summary = "Run a command in a sandbox",
	.details =
		"A paused sandbox is resumed first. The exit status is the command's; 124 for a "
		"timeout,\n125 if vmm itself fails. With --detach it prints the command's number.",
	.example = "vmm exec -it \"$id\" -- bash",
	.options = OPTIONS_EXEC | OPTIONS_STDIN | OPTIONS_USER | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.takes_command = true,
	.is_timed = true,
	.run = execute,
};
