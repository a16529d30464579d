#include <stdio.h>

#include "vmm/cli/cli.h"

static int create(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct sandbox_options options = arguments->sandbox;
	struct sandbox sandbox;

	options.from = arguments->operands.word[0];

	int rc = sandbox_start(client, &options, &sandbox, err);

	if (rc)
		return rc;
	if (arguments->json)
		return print_json(json_pack("{s:s}", "id", sandbox.id), err);
	puts(sandbox.id);
	return 0;
}

const struct command command_create = {
	.name = "create",
	.operands = "FROM",
	.summary = "Start a sandbox that stays until it is removed, and print its id",
	.details = "FROM is an image or a snapshot.",
	.example = "id=$(vmm create --mem 1G --idle-pause 5m python)",
	.options =
		OPTIONS_MACHINE | OPTIONS_SANDBOX | OPTIONS_LIMITS | OPTIONS_NETWORK | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.is_timed = true,
	.run = create,
};
