#include <stdio.h>

#include "vmm/cli/catalog.h"
#include "vmm/client/diff.h"

/* A snapshot's newest writes may be only in its guest's cache, so that guest has to list them. */
static int scan_snapshot(struct sandbox *like, const char *name, struct diff_scan *scan,
			 struct err *err)
{
	struct sandbox_options options = {
		.from = name, .ends_with_client = true, .is_internal = true};
	struct sandbox_info info;
	struct sandbox copy;
	struct dialer dialer = sandbox_dialer(&copy);
	struct err ignored; /* it ends with this process anyway */
	int rc = sandbox_describe(like, &info, err);

	/* The copy runs what the snapshot was running, so it is held as the sandbox is. */
	options.policy.waived = info.record.policy.waived;
	options.policy.millicpus = info.record.policy.millicpus;
	if (rc || (rc = sandbox_start(like->client, &options, &copy, err)))
		return rc;
	rc = diff_scan(&dialer, scan, err);
	ignore_failure(sandbox_remove(&copy, &ignored));
	return rc;
}

static int scan_sandbox(struct sandbox sandbox, bool may_resume, struct diff_scan *scan,
			struct err *err)
{
	struct client client = *sandbox.client;
	struct dialer dialer = sandbox_dialer(&sandbox);

	if (!may_resume) {
		client.keeper_main = NULL;
		sandbox.client = &client;
	}
	return diff_scan(&dialer, scan, err);
}

static void print_change(void *array, enum diff_kind kind, const char *path,
			 enum agent_file_type type)
{
	if (array) {
		json_array_append_new(array,
				      json_pack("{s:s, s:o, s:s}", "change", diff_kind_name(kind),
						"path", json_text(slice_of_str(path)), "type",
						diff_type_name(type)));
		return;
	}
	printf("%-7s ", diff_kind_name(kind));
	print_text(slice_of_str(path), TEXT_ONE_LINE);
	puts(type == FILE_DIRECTORY && path[1] ? "/" : "");
}

static int diff(struct client *client, const struct arguments *arguments, struct err *err)
{
	const char *snapshot = arguments->operands.word[1];
	json_t *array = arguments->json ? json_array() : NULL;
	struct diff_scan before = {0}, after = {0};
	struct sandbox sandbox;
	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (!rc)
		rc = catalog_require(&client->store, "snapshots", snapshot, err);
	if (!rc)
		rc = scan_sandbox(sandbox, !arguments->no_resume, &after, err);
	if (!rc)
		rc = scan_snapshot(&sandbox, snapshot, &before, err);
	if (!rc && (rc = diff_compare(&before, &after, print_change, array)))
		err_sys(err, rc, "cannot compare the two");
	if (!rc && array)
		rc = print_json(json_incref(array), err);
	json_decref(array);
	diff_scan_free(&before);
	diff_scan_free(&after);
	return rc;
}

const struct command command_diff = {
	.name = "diff",
	.operands = "ID SNAPSHOT",
	.summary = "List the files added, changed and removed since a snapshot",
	.details = "It covers the sandbox's disk, with writes that are still in the guest's cache.",
	.example = "vmm diff \"$id\" before-upgrade",
	.options = OPTIONS_JSON | OPTIONS_NO_RESUME,
	.min_operands = 2,
	.max_operands = 2,
	.run = diff,
};
