#include "vmm/protocol/describe.h"

#include "vmm/jail/jail.h"
#include "vmm/net/address.h"
#include "vmm/protocol/members.h"

void describe_policy_into(struct buf *out, const struct sandbox_record *record)
{
	const struct policy *policy = &record->policy;

	member_raw(out, "limits", "{");
	if (policy->millicpus)
		members_take(out, json_pack("{s:f}", "cpus", (double)policy->millicpus / 1000));
	else
		member_raw(out, "cpus", "null");
	member_count(out, "memory_bytes", policy->memory ? policy->memory : record->memory);
	member_count_or_null(out, "pids", policy->pids);
	member_count(out, "disk_bytes", record->disk);
	member_count_or_null(out, "disk_bytes_per_second", policy->disk_rate);
	member_count_or_null(out, "net_bytes_per_second", policy->net_rate);
	member_time(out, "expires", record->expires_ns);
	member_close(out, '}');
	member_raw(out, "scope", "{");
	member_flag(out, "read_only", policy->read_only);
	member_raw(out, "protect", "[");
	for (const char *path = NULL; (path = policy_next_protected(policy, path));)
		member_text_or_null(out, NULL, path);
	member_close(out, ']');
	member_close(out, '}');
}

void describe_jail_into(struct buf *out, unsigned waived)
{
	for (unsigned mechanism = 1; mechanism & JAIL_ALL; mechanism <<= 1)
		member_flag(out, mechanism_name(mechanism), !(waived & mechanism));
}

static json_t *close_and_read(struct buf *object)
{
	member_close(object, '}');
	return object->failed ? NULL : json_loadb((const char *)object->data, object->len, 0, NULL);
}

json_t *describe_policy(const struct sandbox_record *record)
{
	SCOPED_BUF object = {0};

	member_raw(&object, NULL, "{");
	describe_policy_into(&object, record);
	return close_and_read(&object);
}

json_t *describe_jail(unsigned waived)
{
	SCOPED_BUF object = {0};

	member_raw(&object, NULL, "{");
	describe_jail_into(&object, waived);
	return close_and_read(&object);
}

static json_t *describe_text(struct slice value)
{
	return json_text_or_null(value_str(value));
}

static json_t *describe_secret(struct slice secret)
{
	json_t *hosts = json_array();

	for (struct slice rest = secret, host; field_next_tagged(&rest, SECRET_HOST, &host);)
		json_array_append_new(hosts, describe_text(host));
	return json_pack("{s:o, s:o, s:o, s:o}", secret_is_header(secret) ? "header" : "name",
			 json_text_or_null(secret_label(secret)), "hosts", hosts, "env",
			 json_text_or_null(settings_text(secret, SECRET_VARIABLE)), "file",
			 json_text_or_null(settings_text(secret, SECRET_FILE)));
}

static json_t *describe_list(struct slice settings, uint16_t tag, size_t room, uint64_t *left_out)
{
	json_t *list = json_array();

	for (struct slice value; field_next_tagged(&settings, tag, &value);) {
		if (value.len > room) {
			room = 0;
			++*left_out;
			continue;
		}
		room -= value.len;
		json_array_append_new(list, tag == SETTING_SECRET ? describe_secret(value)
								  : describe_text(value));
	}
	return list;
}

static uint64_t count_certificates(const char *pem)
{
	uint64_t count = 0;

	for (; pem && (pem = strstr(pem, "-----BEGIN ")); pem++)
		count++;
	return count;
}

json_t *describe_port(struct port_pair pair)
{
	return json_pack("{s:i, s:i}", "host_port", pair.host, "guest_port", pair.guest);
}

json_t *describe_network(struct slice settings, size_t room)
{
	json_t *ports = json_array();
	struct port_pair pair;
	uint64_t left_out = 0;

	for (struct slice rest = settings; settings_next_port(&rest, &pair);)
		json_array_append_new(ports, describe_port(pair));

	json_t *allow = describe_list(settings, SETTING_ALLOW, room / 3, &left_out);
	json_t *deny = describe_list(settings, SETTING_DENY, room / 3, &left_out);
	json_t *secrets = describe_list(settings, SETTING_SECRET, room / 3, &left_out);
	json_t *network = json_pack(
		"{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "allow", allow, "deny", deny, "ask",
		json_text_or_null(settings_text(settings, SETTING_ASK)), "secrets", secrets, "dns",
		json_text_or_null(settings_text(settings, SETTING_DNS)), "ca_certificates",
		json_count(count_certificates(settings_text(settings, SETTING_CA))), "tap",
		json_text_or_null(settings_text(settings, SETTING_TAP)), "ports", ports);

	if (left_out)
		json_object_set_new(network, "left_out", json_count(left_out));
	return network;
}

const char *describe_protocol(uint8_t protocol)
{
	return protocol == PROTOCOL_TCP ? "tcp" : protocol == PROTOCOL_UDP ? "udp" : "icmp";
}

json_t *describe_attachments(struct slice list)
{
	json_t *array = json_array();

	for (struct attachment one; attachment_next(&list, &one);)
		json_array_append_new(array,
				      json_pack("{s:o, s:o}", "image", json_text_or_null(one.image),
						"path", json_text_or_null(one.path)));
	return array;
}
