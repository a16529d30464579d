/* Describing sandboxes: ls and inspect. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/cli/cli.h"
#include "vmm/protocol/describe.h"

static json_t *describe(const struct sandbox_info *info)
{
	const struct sandbox_record *record = &info->record;

	return json_pack(
		"{s:s, s:o, s:s, s:o, s:I, s:I, s:I, s:o, s:o, s:o, s:o}", "id", record->id, "name",
		json_text_or_null(record->name), "state", sandbox_state_name(info->state), "from",
		json_text_or_null(record->from), "cpus", (json_int_t)record->cpus, "memory_bytes",
		(json_int_t)record->memory, "disk_bytes", (json_int_t)record->disk, "created",
		json_time(record->created_ns), "expires", json_time(record->expires_ns),
		"idle_pause_ms", json_count_or_null(record->idle_pause_ms), "stop_reason",
		json_text_or_null(info->stop_reason));
}

struct census {
	struct client *client;
	struct buf infos;
};

static int add_sandbox(void *context, const char *id)
{
	struct census *census = context;
	struct sandbox_info info;
	struct sandbox sandbox;
	struct err err;

	if (sandbox_find(census->client, id, &sandbox, &err))
		return 0;

	int rc = sandbox_describe(&sandbox, &info, &err);

	/* One that runs without a record is just starting, or just ending. */
	if (!rc || (info.state != SANDBOX_IS_GONE && info.state != SANDBOX_IS_RUNNING))
		buf_append(&census->infos, &info, sizeof(info));
	return census->infos.failed ? -ENOMEM : 0;
}

static int oldest_first(const void *a, const void *b)
{
	uint64_t left = ((const struct sandbox_info *)a)->record.created_ns;
	uint64_t right = ((const struct sandbox_info *)b)->record.created_ns;

	return (left > right) - (left < right);
}

static int list(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct census census = {client, {0}};
	int rc = store_each(&client->store, "sandboxes", add_sandbox, &census);
	struct sandbox_info *infos = (struct sandbox_info *)census.infos.data;
	size_t count = census.infos.len / sizeof(*infos);
	json_t *array = json_array();
	struct buf table = {0};

	if (rc)
		err_sys(err, rc, "cannot list the sandboxes in %s", client->store.path);
	if (count)
		qsort(infos, count, sizeof(*infos), oldest_first);
	TABLE_ROW(&table, "ID", "NAME", "STATE", "FROM", "CPUS", "MEMORY", "CREATED");
	for (size_t i = 0; i < count; i++) {
		const struct sandbox_record *record = &infos[i].record;
		char cpus[24];

		snprintf(cpus, sizeof(cpus), "%" PRIu64, record->cpus);
		TABLE_ROW(&table, record->id, record->name, sandbox_state_name(infos[i].state),
			  record->from, cpus, format_size(record->memory).text,
			  format_age(record->created_ns).text);
		json_array_append_new(array, describe(&infos[i]));
	}
	buf_free(&census.infos);
	return print_listing(arguments, rc, array, &table, err);
}

static json_t *describe_socket(const struct sandbox *sandbox)
{
	char folder[PATH_MAX];
	SCOPED_BUF path = {0};

	buf_printf(&path, "%s/%s",
		   realpath(sandbox->client->store.path, folder) ? folder
								 : sandbox->client->store.path,
		   sandbox_file(sandbox->id, SANDBOX_SOCKET).text);
	return json_text(buf_slice(&path));
}

/* A sandbox that has stopped stands on no snapshot, and has none. */
static json_t *describe_attached(const struct sandbox *sandbox, enum sandbox_state state)
{
	const char *reference = state == SANDBOX_IS_PAUSED ? SANDBOX_PAUSED : SANDBOX_HEAD;
	SCOPED_MANIFEST head = {0};
	struct err ignored;

	ignore_failure(store_read(&sandbox->client->store,
				  sandbox_file(sandbox->id, reference).text, &head, &ignored));
	return describe_attachments(buf_slice(&head.attachments));
}

static int inspect(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct sandbox_info info;
	struct sandbox sandbox;
	SCOPED_BUF network = {0};
	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (rc || (rc = sandbox_describe(&sandbox, &info, err)) ||
	    (rc = settings_read(&client->store, &info.record, &network, err)) ||
	    (rc = sandbox_ask_keeper(&sandbox, &info, err)))
		return rc;

	json_t *object = describe(&info);

	json_object_update_new(object,
			       json_pack("{s:o, s:o, s:o, s:o}", "socket",
					 info.keeper_pid ? describe_socket(&sandbox) : json_null(),
					 "keeper_pid", json_count_or_null(info.keeper_pid),
					 "monitor_pid", json_count_or_null(info.monitor_pid),
					 "generation", json_count_or_null(info.generation)));
	json_object_update_new(object, describe_policy(&info.record));
	json_object_set_new(object, "attach", describe_attached(&sandbox, info.state));
	json_object_set_new(object, "network", describe_network(buf_slice(&network), SIZE_MAX));
	json_object_set_new(object, "jail", describe_jail(info.record.policy.waived));
	json_object_set_new(object, "io", json_text_or_null(info.io_backend));
	return print_json(object, err);
}

const struct command command_ls = {
	.name = "ls",
	.operands = "",
	.summary = "List sandboxes",
	.details = "For a bucket, see: vmm ls s3:// --help",
	.example = "vmm ls --json",
	.options = OPTIONS_JSON,
	.run = list,
};

const struct command command_inspect = {
	.name = "inspect",
	.operands = "ID",
	.summary = "Describe a sandbox, as JSON",
	.example = "vmm inspect \"$id\"",
	.options = OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.run = inspect,
};
