#include <stdio.h>

#include "vmm/cli/cli.h"
#include "vmm/client/copy.h"

/* The colon that ends the sandbox in ID:PATH, or NULL. A slash before it marks a host path. */
static const char *find_colon(const char *operand)
{
	size_t len = strcspn(operand, ":/");

	return len && operand[len] == ':' ? operand + len : NULL;
}

static int copy(struct client *client, const struct arguments *arguments, struct err *err)
{
	const char *source = arguments->operands.word[0],
		   *destination = arguments->operands.word[1];
	bool outward = find_colon(source);
	const char *remote = outward ? source : destination;
	const char *colon = find_colon(remote);
	char name[NAME_BYTES + 1];
	struct sandbox sandbox;
	struct dialer dialer = sandbox_dialer(&sandbox);

	if (!colon || (outward && find_colon(destination)))
		return err_set(
			err, EINVAL,
			"exactly one of SOURCE and DESTINATION must be ID:PATH (write a host path "
			"that has a colon as ./PATH)");
	snprintf(name, sizeof(name), "%.*s", (int)(colon - remote), remote);

	const char *guest_path = colon[1] ? colon + 1 : ".";
	int rc = sandbox_find(client, name, &sandbox, err);

	if (rc)
		return rc;
	return outward ? copy_from_guest(&dialer, guest_path, destination, arguments->user, err)
		       : copy_to_guest(&dialer, source, guest_path, arguments->user, err);
}

const struct command command_cp = {
	.name = "cp",
	.operands = "SOURCE DESTINATION",
	.summary = "Copy a file or a tree into or out of a sandbox",
	.details =
		"One side is ID:PATH. Modes, times and links are kept. As with cp -r, an existing\n"
		"directory receives the source under its own name; SOURCE/. copies its contents.",
	.example = "vmm cp ./project \"$id\":/home/user/",
	.options = OPTIONS_USER,
	.min_operands = 2,
	.max_operands = 2,
	.is_timed = true,
	.run = copy,
};
