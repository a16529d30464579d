#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/process.h"
#include "vmm/cli/execution.h"

#define WATCH_EVERY_US 500000

/* On success the sandbox is still there, and ends with this process. */
static int start_and_execute(struct client *client, const struct arguments *arguments,
			     struct sandbox *sandbox, struct exec_result *result, struct err *err)
{
	struct sandbox_options options = arguments->sandbox;
	struct dialer dialer = sandbox_dialer(sandbox);
	struct exec_options command;
	SCOPED_BUF request = {0};
	struct err ignored;
	int rc = read_exec_options(arguments, &command, err);

	options.from = arguments->operands.word[0];
	options.ends_with_client = true;
	options.idle_pause_ms = 0; /* it is never idle: it ends with its command */

	if (rc || (rc = exec_make_request(&command, &request, err)))
		return rc;
	options.first_request = buf_slice(&request);
	if ((rc = sandbox_start(client, &options, sandbox, err)))
		return rc;
	rc = exec_follow(&dialer, &command, result, err);
	report_phases(sandbox);
	if (rc)
		ignore_failure(sandbox_remove(sandbox, &ignored));
	return rc;
}

static void note_if_running(void *context, const struct exec_listing *listing)
{
	struct exec_result *watched = context;

	watched->running |= listing->result.command == watched->command && listing->result.running;
}

/* The body of the process that owns a detached sandbox. It closes `started` after reporting. */
static int own_in_background(struct client *client, const struct arguments *arguments, int started)
{
	struct exec_result result = {0};
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	struct err err;
	int status = start_and_execute(client, arguments, &sandbox, &result, &err);

	if (!status && (arguments->json || !result.running))
		status = show_result(arguments, &result, NULL, json_pack("{s:s}", "id", sandbox.id),
				     &err);
	else if (!status)
		puts(sandbox.id);
	if (status)
		return status < 0 ? err_report(&err) : status;

	if (fflush(stdout) || setsid() < 0 || fd_write_all(started, "", 1))
		return EXIT_VMM_FAILED;
	ignore_failure(process_silence_streams()); /* the keeper has just done the same */
	fd_close_others(&client->store.dir, 1);
	/* Asking, and not attaching, leaves the output for whoever wants it. */
	do {
		usleep(WATCH_EVERY_US);
		result.running = false;
	} while (!exec_list(&dialer, note_if_running, &result, &err) && result.running);
	return 0;
}

static int run_detached(struct client *client, const struct arguments *arguments, struct err *err)
{
	int started[2], status = 0;
	char byte;

	if (pipe2(started, O_CLOEXEC))
		return err_sys(err, errno, "cannot detach");

	pid_t owner = fork();

	if (!owner)
		exit(own_in_background(client, arguments, started[1]));
	if (owner < 0)
		return err_sys(err, errno, "cannot detach");
	fd_close(&started[1]);
	if (read(started[0], &byte, 1) == 1)
		return 0;
	waitpid(owner, &status, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_VMM_FAILED;
}

static int run(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct exec_result result = {0};
	struct sandbox sandbox;

	if (arguments->detach)
		return run_detached(client, arguments, err);

	int status = start_and_execute(client, arguments, &sandbox, &result, err);

	if (!status) {
		status = show_result(arguments, &result, NULL, NULL, err);
		/* The keeper clears up after this process has gone, but the name is free at once.
		 */
		sandbox_dir_retire(&client->store, sandbox.id, arguments->sandbox.name);
	}
	exec_result_free(&result);
	return status;
}

const struct command command_run = {
	.name = "run",
	.operands = "FROM -- COMMAND [ARGUMENT]...",
	.summary = "Run a command in a throwaway sandbox",
	.details = "FROM is an image or a snapshot. The exit status is the command's; 124 for a "
		   "timeout,\n125 if vmm itself fails. With --detach it prints the sandbox's id.",
	.example = "vmm run python -- python3 -c 'print(6*7)'",
	.options = OPTIONS_MACHINE | OPTIONS_SANDBOX | OPTIONS_LIMITS | OPTIONS_NETWORK |
		   OPTIONS_EXEC | OPTIONS_STDIN | OPTIONS_USER | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.takes_command = true,
	.is_timed = true,
	.run = run,
};
