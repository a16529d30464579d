/* The commands that run in a sandbox: ps, attach and kill. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <strings.h>

#include "vmm/cli/execution.h"

struct listing {
	json_t *array;
	struct buf table;
};

static void add_command(void *context, const struct exec_listing *command)
{
	struct listing *listing = context;
	const struct exec_result *result = &command->result;
	json_t *object = json_pack("{s:o, s:o, s:b, s:b}", "command_line",
				   json_text(slice_of_str(command->command_line)), "user",
				   json_text(slice_of_str(command->user)), "attached",
				   command->attached, "tty", command->tty);
	char number[24], pid[24], state[48];

	describe_result(object, result);
	json_array_append_new(listing->array, object);
	snprintf(number, sizeof(number), "%" PRIu64, result->command);
	snprintf(pid, sizeof(pid), "%" PRIu64, result->pid);
	if (result->running)
		text_copy(state, sizeof(state), command->attached ? "attached" : "detached");
	else
		snprintf(state, sizeof(state), "%s (%d)", exec_outcome_name(result->outcome),
			 exec_exit_status(result));
	TABLE_ROW(&listing->table, number, pid, command->user, state,
		  format_duration(result->wall_us / 1000).text, command->command_line);
}

static int list(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct listing listing = {json_array(), {0}};
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	TABLE_ROW(&listing.table, "NUMBER", "PID", "USER", "STATE", "TIME", "COMMAND");
	if (!rc)
		rc = exec_list(&dialer, add_command, &listing, err);
	return print_listing(arguments, rc, listing.array, &listing.table, err);
}

static int find_command(struct client *client, const struct arguments *arguments,
			struct sandbox *sandbox, uint64_t *number, struct err *err)
{
	if (parse_count(arguments->operands.word[1], number))
		return err_set(err, EINVAL, "'%s' is not a command's number (vmm ps lists them)",
			       arguments->operands.word[1]);
	return sandbox_find(client, arguments->operands.word[0], sandbox, err);
}

static int attach(struct client *client, const struct arguments *arguments, struct err *err)
{
	const struct exec_options options = {.interactive = arguments->interactive,
					     .capture = arguments->json};
	struct exec_result result = {0};
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	uint64_t number;
	int status = find_command(client, arguments, &sandbox, &number, err);

	if (!status)
		status = exec_attach(&dialer, number, &options, &result, err);
	if (!status)
		status = show_result(arguments, &result, sandbox.id, NULL, err);
	exec_result_free(&result);
	return status;
}

static int parse_signal(const char *text, struct err *err)
{
	const char *name = strncasecmp(text, "SIG", 3) ? text : text + 3;
	uint64_t number;

	if (!parse_count(text, &number) && number && number < NSIG)
		return (int)number;
	for (int candidate = 1; candidate < NSIG; candidate++)
		if (sigabbrev_np(candidate) && !strcasecmp(sigabbrev_np(candidate), name))
			return candidate;
	return err_set(err, EINVAL, "'%s' is not a signal (use a name such as TERM, or a number)",
		       text);
}

static int send_signal(struct client *client, const struct arguments *arguments, struct err *err)
{
	int signal_number = arguments->signal ? parse_signal(arguments->signal, err) : SIGTERM;
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);
	uint64_t number = 0;
	int rc = signal_number < 0 ? signal_number
				   : find_command(client, arguments, &sandbox, &number, err);

	return rc ? rc : exec_signal(&dialer, number, signal_number, err);
}

const struct command command_ps = {
	.name = "ps",
	.operands = "ID",
	.summary = "List a sandbox's commands: running, or ended with nobody attached",
	.example = "vmm ps \"$id\"",
	.options = OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.run = list,
};

const struct command command_attach = {
	.name = "attach",
	.operands = "ID NUMBER",
	.summary = "Follow a detached command's output, and take its exit status",
	.example = "n=$(vmm exec --detach \"$id\" -- make) && vmm attach \"$id\" \"$n\"",
	.options = OPTIONS_STDIN | OPTIONS_JSON,
	.min_operands = 2,
	.max_operands = 2,
	.run = attach,
};

const struct command command_kill = {
	.name = "kill",
	.operands = "ID NUMBER",
	.summary = "Send a signal to a command",
	.details = "It goes to the command's process group. KILL reaches every descendant.",
	.example = "vmm kill -s KILL \"$id\" 3",
	.options = OPTIONS_SIGNAL,
	.min_operands = 2,
	.max_operands = 2,
	.run = send_signal,
};
