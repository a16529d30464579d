#include "vmm/protocol/describe.h"

#include "vmm/jail/jail.h"

json_t *describe_policy(const struct sandbox_record *record)
{
	const struct policy *policy = &record->policy;
	json_t *paths = json_array();

	for (const char *path = NULL; (path = policy_next_protected(policy, path));)
		json_array_append_new(paths, json_text_or_null(path));
	return json_pack(
		"{s:{s:o, s:o, s:o, s:o, s:o, s:o}, s:{s:b, s:o}}", "limits", "cpus",
		policy->millicpus ? json_real((double)policy->millicpus / 1000) : json_null(),
		"memory_bytes", json_count(policy->memory ? policy->memory : record->memory),
		"pids", json_count_or_null(policy->pids), "disk_bytes", json_count(record->disk),
		"disk_bytes_per_second", json_count_or_null(policy->disk_rate), "expires",
		json_time(record->expires_ns), "scope", "read_only", policy->read_only, "protect",
		paths);
}

json_t *describe_jail(unsigned waived)
{
	json_t *jail = json_object();

	for (unsigned mechanism = 1; mechanism & JAIL_ALL; mechanism <<= 1)
		json_object_set_new(jail, mechanism_name(mechanism),
				    json_boolean(!(waived & mechanism)));
	return jail;
}
