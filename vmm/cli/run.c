#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/process.h"
#include "vmm/cli/execution.h"

#define WATCH_EVERY_US 500000

struct first_command {
	const struct arguments *arguments;
	struct exec_options options;
	struct buf argv; /* pointers, which are valid only while the request is made */
	struct buf request;
};

static void add_argument(struct buf *argv, const void *word)
{
	buf_append(argv, &word, sizeof(word));
}

static void add_configured(struct buf *argv, struct slice config, uint16_t tag)
{
	for (struct slice word; field_next_tagged(&config, tag, &word);)
		add_argument(argv, word.data);
}

/* As in Docker: a command replaces CMD, and --entrypoint replaces both that and ENTRYPOINT. */
static void resolve_command(const struct arguments *arguments, struct slice config,
			    struct buf *argv)
{
	if (!arguments->entrypoint)
		add_configured(argv, config, CONFIG_ENTRYPOINT);
	else if (*arguments->entrypoint)
		add_argument(argv, arguments->entrypoint);
	if (!arguments->entrypoint && !arguments->command)
		add_configured(argv, config, CONFIG_CMD);
	for (const char *const *word = arguments->command; word && *word; word++)
		add_argument(argv, *word);
	add_argument(argv, NULL);
}

static int make_request(void *context, struct slice config, struct slice *request, struct err *err)
{
	struct first_command *command = context;
	const char *from = command->arguments->operands.word[0];

	resolve_command(command->arguments, config, &command->argv);
	if (command->argv.failed)
		return err_sys(err, ENOMEM, "cannot build the request");
	command->options.argv = (const char *const *)command->argv.data;
	if (!command->options.argv[0])
		return err_set(
			err, EINVAL, "no command was given, and %s (usage: vmm run %s -- COMMAND)",
			command->arguments->entrypoint ? "--entrypoint drops the image's"
						       : "the image has no ENTRYPOINT or CMD",
			from);

	int rc = exec_make_request(&command->options, &command->request, err);

	*request = buf_slice(&command->request);
	return rc;
}

/* On success the sandbox is still there, and ends with this process. */
static int start_and_execute(struct client *client, const struct arguments *arguments,
			     struct sandbox *sandbox, struct exec_result *result, struct err *err)
{
	struct sandbox_options options = arguments->sandbox;
	struct dialer dialer = sandbox_dialer(sandbox);
	struct first_command command = {.arguments = arguments};
	struct err ignored;
	int rc = read_exec_options(arguments, &command.options, err);

	options.from = arguments->operands.word[0];
	options.ends_with_client = true;
	options.idle_pause_ms = 0; /* it is never idle: it ends with its command */
	options.first_request = make_request;
	options.context = &command;
	if (!rc)
		rc = sandbox_start(client, &options, sandbox, err);
	buf_free(&command.argv);
	buf_free(&command.request);
	if (rc)
		return rc;
	rc = exec_follow(&dialer, &command.options, result, err);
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
	.operands = "FROM [-- COMMAND [ARGUMENT]...]",
	.summary = "Run a command in a throwaway sandbox",
	.details = "FROM is an image or a snapshot. COMMAND follows the image's ENTRYPOINT, and "
		   "replaces its CMD.\nThe exit status is the command's; 124 for a "
		   "timeout, 125 if vmm itself fails.\nWith --detach it prints the sandbox's id.",
	.example = "vmm run python -- python3 -c 'print(6*7)'",
	.options = OPTIONS_MACHINE | OPTIONS_SANDBOX | OPTIONS_LIMITS | OPTIONS_NETWORK |
		   OPTIONS_EXEC | OPTIONS_STDIN | OPTIONS_USER | OPTIONS_ENTRYPOINT | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.takes_command = true,
	.command_is_optional = true,
	.is_timed = true,
	.run = run,
};
