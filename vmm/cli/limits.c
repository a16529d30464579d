/* update and stats. */
#include "vmm/client/limits.h"

#include <inttypes.h>
#include <stdio.h>

#include "vmm/cli/cli.h"
#include "vmm/protocol/describe.h"

static int update(struct client *client, const struct arguments *arguments, struct err *err)
{
	const struct limit_changes unchanged = NO_LIMIT_CHANGES;
	struct sandbox sandbox;

	if (!memcmp(&arguments->limits, &unchanged, sizeof(unchanged)))
		return err_set(err, EINVAL, "name a limit to change (see: vmm update --help)");

	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	return rc ? rc : sandbox_update(&sandbox, &arguments->limits, err);
}

static struct short_text format_count(uint64_t count)
{
	struct short_text out;

	snprintf(out.text, sizeof(out.text), "%" PRIu64, count);
	return out;
}

static void tabulate(const struct sandbox_info *info, const struct usage *usage, struct buf *table)
{
	const uint64_t *counter = info->record.counters.value;

	TABLE_ROW(table, "state", sandbox_state_name(info->state));
	TABLE_ROW(table, "CPU time", format_duration(usage->cpu_ms).text);
	TABLE_ROW(table, "private memory", format_size(usage->private_memory).text);
	TABLE_ROW(table, "balloon", format_size(usage->balloon_bytes).text);
	TABLE_ROW(table, "disk read", format_size(usage->disk_read_bytes).text);
	TABLE_ROW(table, "disk written", format_size(usage->disk_written_bytes).text);
	TABLE_ROW(table, "network sent", format_size(usage->net_sent_bytes).text);
	TABLE_ROW(table, "network received", format_size(usage->net_received_bytes).text);
	TABLE_ROW(table, "commands", format_count(counter[COUNTER_COMMANDS]).text);
	for (int limit = 0; limit < OVERRUN_COUNT; limit++) {
		char label[48];

		snprintf(label, sizeof(label), "overruns: %s", overrun_name(limit));
		TABLE_ROW(table, label, format_count(counter[limit]).text);
	}
	TABLE_ROW(table, "audit events dropped", format_count(counter[COUNTER_AUDIT_DROPPED]).text);
}

static int stats(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct sandbox_info info;
	struct sandbox sandbox;
	struct usage usage;
	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (rc || (rc = sandbox_stats(&sandbox, &info, &usage, err)))
		return rc;

	const uint64_t *counter = info.record.counters.value;
	json_t *overruns = json_object();
	struct buf table = {0};

	for (int limit = 0; limit < OVERRUN_COUNT; limit++)
		json_object_set_new(overruns, overrun_name(limit), json_count(counter[limit]));

	json_t *object = json_pack(
		"{s:s, s:s, s:{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}, s:o, s:o}", "id",
		sandbox.id, "state", sandbox_state_name(info.state), "usage", "cpu_ms",
		json_count(usage.cpu_ms), "private_memory_bytes", json_count(usage.private_memory),
		"balloon_bytes", json_count(usage.balloon_bytes), "disk_read_bytes",
		json_count(usage.disk_read_bytes), "disk_written_bytes",
		json_count(usage.disk_written_bytes), "net_sent_bytes",
		json_count(usage.net_sent_bytes), "net_received_bytes",
		json_count(usage.net_received_bytes), "commands",
		json_count(counter[COUNTER_COMMANDS]), "overruns", overruns, "audit_events_dropped",
		json_count(counter[COUNTER_AUDIT_DROPPED]));

	json_object_update_new(object, describe_policy(&info.record));
	tabulate(&info, &usage, &table);
	return print_listing(arguments, 0, object, &table, err);
}

const struct command command_update = {
	.name = "update",
	.operands = "ID",
	.summary = "Change a sandbox's limits while it runs",
	.details = "A value of 0 lifts a limit. --ttl counts from now.",
	.example = "vmm update \"$id\" --cpu-limit 0.5 --mem 256M",
	.options = OPTIONS_LIMITS | OPTIONS_UPDATE,
	.min_operands = 1,
	.max_operands = 1,
	.run = update,
};

const struct command command_stats = {
	.name = "stats",
	.operands = "ID",
	.summary = "Show what a sandbox has used, and how often it ran into each limit",
	.example = "vmm stats --json \"$id\"",
	.options = OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.run = stats,
};
