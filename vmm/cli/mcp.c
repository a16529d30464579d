#include "tools/mcp/mcp.h"

#include "vmm/cli/cli.h"
#include "vmm/client/loading.h"

#define DEFAULT_TIMEOUT_MS 600000
#define DEFAULT_OUTPUT (32 * KIB)
#define DEFAULT_FORKS 8
#define DEFAULT_CHECKPOINTS 16
/* One result names the forks of a call, and a keeper has only so many connections for holds. */
#define MAX_FORKS 64
#define MAX_CHECKPOINTS 256

static uint64_t given_or(uint64_t value, uint64_t fallback)
{
	return value == NOT_GIVEN ? fallback : value;
}

static int serve_mcp(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct sandbox_options options = arguments->sandbox;
	struct mcp_limits limits = {
		.timeout_ms = given_or(arguments->timeout_ms, DEFAULT_TIMEOUT_MS),
		.output_bytes = arguments->max_output ? arguments->max_output : DEFAULT_OUTPUT,
		.forks = given_or(arguments->max_forks, DEFAULT_FORKS),
		.checkpoints = given_or(arguments->max_checkpoints, DEFAULT_CHECKPOINTS),
	};

	if (options.idle_pause_ms)
		return err_set(err, EINVAL,
			       "these sandboxes end with vmm mcp, and cannot be paused (leave out "
			       "--idle-pause)");
	if (limits.output_bytes < KIB || limits.output_bytes > MIB)
		return err_set(err, EINVAL, "--max-output must be from 1K to 1M");
	if (limits.forks > MAX_FORKS || limits.checkpoints > MAX_CHECKPOINTS)
		return err_set(err, EINVAL,
			       "--max-forks may be at most %d, and --max-checkpoints %d", MAX_FORKS,
			       MAX_CHECKPOINTS);
	if (!limits.timeout_ms)
		limits.timeout_ms = LONGEST_DURATION_MS;
	options.from = arguments->operands.count ? arguments->operands.word[0] : NULL;

	int rc = policy_check(&options.policy, 0, err);

	if (!rc && options.copies)
		rc = loading_check(&options, err);
	return rc ? rc : mcp_serve(client, &options, &limits, err);
}

const struct command command_mcp = {
	.name = "mcp",
	.operands = "[FROM]",
	.summary = "Give a model a sandbox, as an MCP server on stdin and stdout",
	.details = "FROM is an image or a snapshot: by default interpreter, or else python. The "
		   "model\n"
		   "cannot change these options, and its sandboxes end when this command does.",
	.example = "vmm mcp --mem 1G --copy .:/home/user/project --allow pypi.org python",
	.options =
		OPTIONS_MACHINE | OPTIONS_SANDBOX | OPTIONS_LIMITS | OPTIONS_NETWORK | OPTIONS_MCP,
	.max_operands = 1,
	.run = serve_mcp,
};
