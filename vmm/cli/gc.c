#include <inttypes.h>
#include <stdio.h>

#include "snapshot/collect.h"
#include "snapshot/verify.h"
#include "vmm/cli/cli.h"

static void note_damage(void *problems, const struct err *damage)
{
	err_report(damage);
	json_array_append_new(problems, json_text(slice_of_str(damage->text)));
}

static int collect(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct store *store = &client->store;
	struct collection removed, more = {0};
	json_t *problems = json_array();
	struct err later;
	/* First, because finishing a flush may need the space. */
	int rc = store_collect(store, true, 0, &removed, err);
	int checked = store_verify(store, arguments->verify, note_damage, problems, &later);
	bool damaged = json_array_size(problems) > 0;

	if (damaged) /* a template may have been dropped; what stops the rest has been reported */
		ignore_failure(store_collect(store, true, 0, &more, err));
	else if (!rc && (rc = checked))
		*err = later;
	removed.files += more.files;
	removed.bytes += more.bytes;
	if (damaged)
		rc = 0;
	if (!rc && arguments->json)
		rc = print_json(json_pack("{s:I, s:I, s:O}", "removed_files",
					  (json_int_t)removed.files, "freed_bytes",
					  (json_int_t)removed.bytes, "problems", problems),
				err);
	else if (!rc)
		printf("removed %" PRIu64 " files, freed %s%s\n", removed.files,
		       format_size(removed.bytes).text,
		       arguments->verify && !damaged ? "; everything verified" : "");
	json_decref(problems);
	return rc ? rc : damaged ? EXIT_VMM_FAILED : 0;
}

const struct command command_gc = {
	.name = "gc",
	.operands = "",
	.summary = "Remove what no sandbox, snapshot or image needs",
	.details = "It is safe beside other commands. It names anything damaged, and then exits "
		   "with 125.\nFor a bucket, see: vmm gc s3:// --help",
	.example = "vmm gc --verify",
	.options = OPTIONS_VERIFY | OPTIONS_JSON,
	.run = collect,
};
