#include "vmm/base/fd.h"
#include "vmm/cli/cli.h"

#define LOG_MAX_BYTES (4 * MIB)

static int logs(struct client *client, const struct arguments *arguments, struct err *err)
{
	static const char *const files[] = {SANDBOX_OLD_CONSOLE, SANDBOX_CONSOLE};
	struct sandbox_info info;
	struct sandbox sandbox;
	SCOPED_BUF text = {0};
	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (rc || (rc = sandbox_describe(&sandbox, &info, err)))
		return rc;
	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		rc = file_read(client->store.dir, sandbox_file(sandbox.id, files[i]).text, &text,
			       LOG_MAX_BYTES);
		if (rc && rc != -ENOENT)
			return err_sys(err, rc, "cannot read the log of sandbox %s", sandbox.id);
	}
	if (arguments->json)
		return print_json(json_pack("{s:o}", "console", json_text(buf_slice(&text))), err);
	print_text(buf_slice(&text), TEXT_LINES);
	return 0;
}

const struct command command_logs = {
	.name = "logs",
	.operands = "ID",
	.summary = "Print a sandbox's console: the latest 512 KiB to 1 MiB",
	.details =
		"It has the kernel's errors and the output of wake-up hooks, not that of commands.",
	.example = "vmm logs \"$id\"",
	.options = OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.run = logs,
};
