#include <inttypes.h>
#include <stdio.h>

#include "vmm/cli/cli.h"
#include "vmm/client/checkpoint.h"

#define MAX_CHILDREN 10000

struct tally {
	json_t *ids; /* NULL when ids are printed as they come */
	uint64_t failed;
	struct err first_failure;
};

static void note_child(void *context, struct sandbox *child, const struct err *failure)
{
	struct tally *tally = context;

	if (!child && !tally->failed++)
		tally->first_failure = *failure;
	if (child)
		report_phases(child);
	if (child && tally->ids) {
		json_array_append_new(tally->ids, json_string(child->id));
	} else if (child) {
		puts(child->id);
		fflush(stdout);
	}
}

static int fork_sandbox(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct tally tally = {.ids = arguments->json ? json_array() : NULL};
	const struct fork_options options = {.count = arguments->count,
					     .ttl_ms = arguments->sandbox.ttl_ms};
	struct sandbox parent;
	int rc = arguments->count > MAX_CHILDREN
			 ? err_set(err, EINVAL, "-n may be at most %d", MAX_CHILDREN)
			 : sandbox_find(client, arguments->operands.word[0], &parent, err);

	if (!rc)
		rc = sandbox_fork(&parent, &options, note_child, &tally, err);
	if (!rc && arguments->json)
		rc = print_json(json_incref(tally.ids), err);
	json_decref(tally.ids);
	if (rc || !tally.failed)
		return rc;
	return err_set(err, EAGAIN, "%" PRIu64 " of %" PRIu64 " forks did not start%s: %s",
		       tally.failed, arguments->count,
		       tally.failed < arguments->count ? " (the others run)" : "",
		       tally.first_failure.text);
}

const struct command command_fork = {
	.name = "fork",
	.operands = "ID",
	.summary = "Start copies of a sandbox as it is now, and print their ids",
	.details =
		"They share its pages and inherit its timers. If some do not start, the rest are\n"
		"printed and run, and the exit status is 125.",
	.example = "vmm fork \"$id\" -n 8",
	.options = OPTIONS_COUNT | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.is_timed = true,
	.run = fork_sandbox,
};
