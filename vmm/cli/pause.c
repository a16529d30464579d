/* pause and resume. */
#include <limits.h>

#include "vmm/base/fd.h"
#include "vmm/cli/cli.h"

static int pause_one(struct client *client, const char *text, struct err *err)
{
	struct sandbox sandbox;
	int rc = sandbox_find(client, text, &sandbox, err);

	return rc ? rc : sandbox_pause(&sandbox, err);
}

static int resume_one(struct client *client, const char *text, struct err *err)
{
	struct sandbox sandbox;
	int rc = sandbox_find(client, text, &sandbox, err);
	SCOPED_FD connection = rc ? rc : sandbox_dial(&sandbox, err);

	return connection < 0 ? connection : 0;
}

static int pause_all(struct client *client, const struct arguments *arguments, struct err *err)
{
	(void)err;
	return for_each_operand(client, arguments, pause_one);
}

static int resume_all(struct client *client, const struct arguments *arguments, struct err *err)
{
	(void)err;
	return for_each_operand(client, arguments, resume_one);
}

const struct command command_pause = {
	.name = "pause",
	.operands = "ID...",
	.summary = "Put a sandbox on disk, where it needs no process and no memory",
	.details = "It survives a reboot of the host. Any command that needs its guest resumes it.",
	.example = "vmm pause \"$id\"",
	.min_operands = 1,
	.max_operands = UINT_MAX,
	.run = pause_all,
};

const struct command command_resume = {
	.name = "resume",
	.operands = "ID...",
	.summary = "Wake a paused sandbox, with its processes where they were",
	.example = "vmm resume \"$id\"",
	.min_operands = 1,
	.max_operands = UINT_MAX,
	.is_timed = true,
	.run = resume_all,
};
