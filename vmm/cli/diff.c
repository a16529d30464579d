#include <stdio.h>
#include <string.h>

#include "vmm/cli/catalog.h"
#include "vmm/client/diff.h"

/* Each change has its whole path, so a deep tree takes far more room here than in its scan. */
#define MAX_JSON_BYTES (512 * MIB)
/* About what a change takes besides that. */
#define CHANGE_BYTES 512

struct changes {
	json_t *array; /* NULL when they are printed as they come */
	uint64_t bytes;
};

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

static void print_change(void *context, enum diff_kind kind, const char *path,
			 enum agent_file_type type)
{
	struct changes *changes = context;

	if (changes->array) {
		if (changes->bytes > MAX_JSON_BYTES)
			return;
		changes->bytes += strlen(path) + CHANGE_BYTES;
		json_array_append_new(changes->array,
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
	struct changes changes = {.array = arguments->json ? json_array() : NULL};
	struct diff_scan before = {0}, after = {0};
	struct sandbox sandbox;
	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (!rc)
		rc = catalog_require(&client->store, "snapshots", snapshot, err);
	if (!rc)
		rc = scan_sandbox(sandbox, !arguments->no_resume, &after, err);
	if (!rc)
		rc = scan_snapshot(&sandbox, snapshot, &before, err);
	if (!rc && (rc = diff_compare(&before, &after, print_change, &changes)))
		err_sys(err, rc, "cannot compare the two");
	if (!rc && changes.bytes > MAX_JSON_BYTES)
		rc = err_set(err, EFBIG,
			     "the changes are too many for JSON (vmm diff lists them as text)");
	if (!rc && changes.array)
		rc = print_json(json_incref(changes.array), err);
	json_decref(changes.array);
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
