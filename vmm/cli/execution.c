#include "vmm/cli/execution.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/cli/denied.h"

#define DEFAULT_TIMEOUT_MS (10 * 60 * 1000ULL)

int complete_variable(const char **variable, struct err *err)
{
	const char *name = *variable;
	char *whole;

	if (name[0] == '=' || !name[0])
		return err_set(err, EINVAL, "--env needs NAME=value, not '%s'", name);
	if (strchr(name, '='))
		return 0;

	const char *value = getenv(name);

	if (!value)
		return err_set(err, EINVAL, "--env %s: no such variable is set here (use %s=value)",
			       name, name);
	if (asprintf(&whole, "%s=%s", name, value) < 0)
		return err_sys(err, ENOMEM, "cannot read the arguments");
	*variable = whole;
	return 0;
}

int read_exec_options(const struct arguments *arguments, struct exec_options *options,
		      struct err *err)
{
	bool open_ended = arguments->interactive || arguments->tty || arguments->detach;

	*options = (struct exec_options){
		.argv = arguments->command,
		.env = arguments->env.word,
		.cwd = arguments->cwd,
		.user = arguments->user,
		.timeout_ms = arguments->timeout_ms,
		.interactive = arguments->interactive,
		.tty = arguments->tty,
		.detach = arguments->detach,
		.capture = arguments->json,
		.no_net = arguments->no_net,
		.writable = arguments->writable.word,
	};
	if (options->timeout_ms == NOT_GIVEN)
		options->timeout_ms = open_ended ? 0 : DEFAULT_TIMEOUT_MS;
	if (arguments->atomic && arguments->detach)
		return err_set(err, EINVAL,
			       "--atomic waits for the command's result, so drop --detach");
	for (size_t i = 0; i < arguments->env.count; i++) {
		int rc = complete_variable(&arguments->env.word[i], err);

		if (rc)
			return rc;
	}
	return 0;
}

int show_result(const struct arguments *arguments, const struct exec_result *result,
		const char *sandbox, json_t *extra, struct err *err)
{
	int status = result->running ? 0 : exec_exit_status(result);

	if (!arguments->json) {
		json_decref(extra);
		print_denied(result, sandbox);
		if (result->message[0])
			fprintf(stderr, "vmm: %s\n", result->message);
		if (result->running)
			printf("%" PRIu64 "\n", result->command);
		return status;
	}

	json_t *object = exec_json(result);

	if (extra)
		json_object_update_new(object, extra);

	int rc = print_json(object, err);

	return rc ? rc : status;
}
