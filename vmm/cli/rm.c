#include <limits.h>

#include "vmm/cli/cli.h"
#include "vmm/client/pool.h"

static int remove_one(struct client *client, const char *text, struct err *err)
{
	struct sandbox sandbox;
	int rc = sandbox_find(client, text, &sandbox, err);

	return rc ? rc : sandbox_remove(&sandbox, err);
}

struct sweep {
	struct client *client;
	int status;
};

static int remove_listed(void *context, const char *id)
{
	struct sweep *sweep = context;
	struct err err;
	int rc = remove_one(sweep->client, id, &err);

	if (rc && rc != -ENOENT)
		sweep->status = err_report(&err);
	return 0;
}

static int remove_sandboxes(struct client *client, const struct arguments *arguments,
			    struct err *err)
{
	struct sweep sweep = {client, 0};

	if (arguments->all == (arguments->operands.count > 0))
		return err_set(err, EINVAL, "usage: vmm rm ID... or vmm rm --all");
	if (!arguments->all)
		return for_each_operand(client, arguments, remove_one);
	if (pool_end(client, NULL, err) < 0)
		sweep.status = err_report(err);

	int rc = store_each(&client->store, "sandboxes", remove_listed, &sweep);

	return rc ? err_sys(err, rc, "cannot list the sandboxes in %s", client->store.path)
		  : sweep.status;
}

const struct command command_rm = {
	.name = "rm",
	.operands = "ID...",
	.summary = "Remove sandboxes, running or not",
	.details = "Their named snapshots stay. With --all, every pool ends too.\n"
		   "For a bucket, see: vmm rm s3:// --help",
	.example = "vmm rm --all",
	.options = OPTIONS_ALL,
	.max_operands = UINT_MAX,
	.run = remove_sandboxes,
};
