/* Taking, removing and returning to snapshots. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "snapshot/flush.h"
#include "vmm/cli/catalog.h"
#include "vmm/client/checkpoint.h"

static int take(struct client *client, const struct arguments *arguments, struct err *err)
{
	const char *name = arguments->operands.word[1];
	struct checkpoint checkpoint;
	struct sandbox sandbox;
	char made_up[24];

	snprintf(made_up, sizeof(made_up), "snap-%012" PRIx64, new_id() >> 16);
	if (!name)
		name = made_up;

	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (rc || (rc = checkpoint_take(&sandbox, name, HOLD_NONE, &checkpoint, err)))
		return rc;
	if (arguments->sync && (rc = snapshot_flush(&client->store, checkpoint.id, err)))
		return err_wrap(err, rc, "snapshot %s was taken, but would not survive a power cut",
				name);
	if (arguments->json)
		return print_json(json_pack("{s:s, s:I}", "name", name, "own_bytes",
					    (json_int_t)checkpoint.sealed_bytes),
				  err);
	puts(name);
	return 0;
}

static int remove_snapshots(struct client *client, const struct arguments *arguments,
			    struct err *err)
{
	(void)err;
	return catalog_remove(client, "snapshots", arguments);
}

static int roll_back(struct client *client, const struct arguments *arguments, struct err *err)
{
	const char *name = arguments->operands.word[1];
	struct sandbox sandbox;
	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (!rc)
		rc = catalog_require(&client->store, "snapshots", name, err);
	return rc ? rc : sandbox_rollback(&sandbox, name, err);
}

const struct command command_snapshot = {
	.name = "snapshot",
	.operands = "ID [NAME]",
	.summary = "Checkpoint a sandbox's memory and disk, and print the snapshot's name",
	.details = "The sandbox runs on. See also: vmm snapshot ls, rm, export and import.",
	.example = "vmm snapshot \"$id\" before-upgrade",
	.options = OPTIONS_SYNC | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 2,
	.is_timed = true,
	.run = take,
};

const struct command command_snapshot_rm = {
	.name = "snapshot rm",
	.operands = "NAME...",
	.summary = "Remove snapshots",
	.details = "Their descendants, and sandboxes that were started from them, keep working.",
	.example = "vmm snapshot rm before-upgrade",
	.min_operands = 1,
	.max_operands = UINT_MAX,
	.run = remove_snapshots,
};

const struct command command_rollback = {
	.name = "rollback",
	.operands = "ID SNAPSHOT",
	.summary = "Put a sandbox back, in place, to any snapshot in its tree",
	.details =
		"Its files and processes become those of the snapshot. Its id and its timers stay.",
	.example = "vmm rollback \"$id\" before-upgrade",
	.min_operands = 2,
	.max_operands = 2,
	.is_timed = true,
	.run = roll_back,
};
