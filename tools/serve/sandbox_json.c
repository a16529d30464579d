#include "tools/serve/sandbox_json.h"

json_t *sandbox_json(struct hosted *sandbox)
{
	json_auto_t *record = hosted_record(sandbox);

	return json_pack("{s:s, s:O*, s:O*, s:s, s:s, s:s, s:s, s:s, s:I, s:I}", "sandboxID",
			 sandbox->id, "templateID", json_object_get(record, "templateID"), "alias",
			 json_object_get(record, "alias"), "clientID", "vmm", "envdVersion",
			 ENVD_VERSION, "domain", sandbox->server->domain, "envdAccessToken",
			 sandbox->access_token, "trafficAccessToken", sandbox->traffic_token,
			 "cpuCount", (json_int_t)sandbox->cpus, "memoryMB",
			 (json_int_t)(sandbox->memory / MIB));
}

json_t *sandbox_json_detail(struct hosted *sandbox, const struct sandbox_info *info)
{
	json_auto_t *record = hosted_record(sandbox);
	json_t *detail = sandbox_json(sandbox);
	uint64_t expires_ns = info->state == SANDBOX_IS_PAUSED ? sandbox->expires_ns : UINT64_MAX;

	json_object_update_new(
		detail,
		json_pack("{s:o, s:o, s:s, s:I, s:O*, s:O*, s:O*, s:{s:s, s:b}, s:[], s:O?, s:o}",
			  "startedAt", json_time(sandbox->created_ns), "endAt",
			  json_time(sandbox->ends_ns), "state", sandbox_state_name(info->state),
			  "diskSizeMB", (json_int_t)(info->record.disk / MIB), "metadata",
			  json_object_get(record, "metadata"), "allowInternetAccess",
			  json_object_get(record, "allow_internet_access"), "network",
			  json_object_get(record, "network"), "lifecycle", "onTimeout",
			  sandbox->auto_pause ? "pause" : "kill", "autoResume",
			  sandbox->auto_resume, "volumeMounts", "pausedRetentionSeconds",
			  json_object_get(record, "pausedRetentionSeconds"), "expiresAt",
			  expires_ns == UINT64_MAX ? json_null() : json_time(expires_ns)));
	return detail;
}
