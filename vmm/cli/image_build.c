#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/cli/catalog.h"
#include "vmm/cli/denied.h"
#include "vmm/cli/execution.h"
#include "vmm/client/build.h"
#include "vmm/client/pull.h"

static int read_steps(const struct words *given, struct buf *steps, struct err *err)
{
	for (size_t i = 0; i < given->count; i += 2) {
		struct build_step step = {.text = given->word[i + 1]};

		while (strcmp(build_step_names[step.kind], given->word[i]) != 0)
			step.kind++;

		int rc = step.kind == STEP_ENV ? complete_variable(&step.text, err) : 0;

		if (rc)
			return rc;
		buf_append(steps, &step, sizeof(step));
	}
	return steps->failed ? err_sys(err, ENOMEM, "cannot read the arguments") : 0;
}

static void show_denied(const struct exec_result *result)
{
	print_denied(result, NULL);
}

/* Stdout is kept for the name, so what the steps print there goes to stderr. */
static int build_and_name(struct client *client, const struct build_plan *plan, struct err *err)
{
	SCOPED_FD out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	if (out < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		return err_sys(err, errno, "cannot redirect the steps' output");

	int rc = build_image(client, plan, err);

	dup2(out, STDOUT_FILENO);
	if (!rc)
		puts(plan->name);
	return rc;
}

static int build(struct client *client, const struct arguments *arguments, struct err *err)
{
	SCOPED_BUF steps = {0};
	int rc = read_steps(&arguments->steps, &steps, err);
	struct build_plan plan = {
		.name = arguments->operands.word[0],
		.sandbox = arguments->sandbox,
		.steps = (const struct build_step *)steps.data,
		.step_count = steps.len / sizeof(struct build_step),
		.commands = {.entrypoint = arguments->entrypoint_words.word,
			     .cmd = arguments->cmd.word,
			     .start = arguments->start,
			     .ready = arguments->ready,
			     .ready_ms = arguments->ready_ms},
		.timeout_ms = arguments->timeout_ms == NOT_GIVEN ? 0 : arguments->timeout_ms,
		.cache_scope = arguments->cache_scope,
		.no_cache = arguments->no_cache,
		.step_ran = show_denied,
	};

	if (!plan.sandbox.from)
		return err_set(err, EINVAL,
			       "a build needs an image to start from (add --from IMAGE)");
	for (size_t i = 0; i < plan.step_count; i++)
		plan.commands.interpreter |= plan.steps[i].kind == STEP_INTERPRETER;
	if (!rc)
		rc = image_pull_if_missing(&client->store, plan.sandbox.from, err);
	if (!rc)
		rc = catalog_require(&client->store, "images", plan.sandbox.from, err);
	return rc ? rc : build_and_name(client, &plan, err);
}

const struct command command_image_build = {
	.name = "image build",
	.operands = "NAME --from IMAGE",
	.summary = "Make an image from another, by steps that run in a sandbox",
	.details = "Steps are taken in the order given, and cached. They reach only what --allow "
		   "names.\n"
		   "Their output goes to stderr, and NAME to stdout.",
	.example = "vmm image build app --from python --workdir /app --copy .:/app --run 'make'",
	.options = OPTIONS_BUILD | OPTIONS_MACHINE | OPTIONS_NETWORK,
	.min_operands = 1,
	.max_operands = 1,
	.run = build,
};
