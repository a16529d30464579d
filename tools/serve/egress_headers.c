#include "tools/serve/egress_headers.h"

#include "tools/serve/egress.h"
#include "tools/serve/fingerprint.h"
#include "tools/serve/shape.h"
#include "vmm/client/text_file.h"
#include "vmm/net/rule.h"
#include "vmm/net/settings.h"

#define MAX_HOSTS 128
#define REDACTED "[redacted]"
#define E2B_PLACEHOLDER "${e2b."

/* Named for its place, so that settings that are out of step never send a value elsewhere. */
static json_t *variable_for(const char *host, const char *name)
{
	return json_sprintf("VMM_HEADER_%s", fingerprint_of(host, name).text);
}

static int check_header(const char *name, const char *value, struct err *err)
{
	int rc = net_check_header_name(name, err);

	if (rc)
		return rc;
	if (!strcmp(value, REDACTED))
		rc = err_set(err, EINVAL,
			     "its value is the " REDACTED " of a reply (give it again)");
	else if (strstr(value, E2B_PLACEHOLDER))
		rc = err_set(err, EINVAL,
			     E2B_PLACEHOLDER
			     "...} is not implemented by this server (give the value)");
	else
		rc = net_check_secret_value(text_trim(slice_of_str(value)), err);
	return rc ? err_wrap(err, rc, "%s", name) : 0;
}

/* A later rule overrides an earlier one. */
static void set_header(json_t *headers, const char *host, const char *name, json_t *value)
{
	for (size_t i = json_array_size(headers); i--;) {
		json_t *other = json_array_get(headers, i);

		if (!strcmp(text_member(other, "host"), host) &&
		    !strcasecmp(text_member(other, "name"), name))
			json_array_remove(headers, i);
	}
	json_array_append_new(headers,
			      json_pack("{s:s, s:s, s:O, s:o}", "host", host, "name", name, "value",
					value, "variable", variable_for(host, name)));
}

static int take_rule(struct exchange *exchange, const char *host, json_t *rule, json_t *headers)
{
	static const struct member rule_shape[] = {{"transform", MEMBER_OBJECT, false}, {0}};
	static const struct member transform_shape[] = {{"headers", MEMBER_TEXT_MAP, false}, {0}};
	const char *name;
	struct err err;
	json_t *value;

	if (!json_is_object(rule))
		return refuse(exchange, 400, "rules: '%s' must have an array of objects", host);
	if (shape_check(exchange, rule, rule_shape) ||
	    shape_check(exchange, json_object_get(rule, "transform"), transform_shape))
		return -ECANCELED;

	json_t *given = json_object_get(json_object_get(rule, "transform"), "headers");

	json_object_foreach (given, name, value) {
		if (check_header(name, json_string_value(value), &err))
			return refuse(exchange, 400, "rules: '%s': %s", host, err.text);
		set_header(headers, host, name, value);
		if (json_array_size(headers) > NET_MAX_SECRETS)
			return refuse(exchange, 400, "'rules' may set at most %d headers in all",
				      NET_MAX_SECRETS);
		if (json_object_set_new(given, name, json_string(REDACTED)))
			return refuse(exchange, 500, "out of memory");
	}
	return 0;
}

static int take_host(struct exchange *exchange, const char *key, json_t *list, json_t *shown,
		     json_t *headers)
{
	struct rule rule;
	struct err err;

	if (!rule_is_plain_name(key) || rule_parse(key, &rule, &err) || rule.range_count)
		return refuse(exchange, 400, "rules: '%.200s' is neither a host name nor *.name",
			      key);

	struct rule_text host = rule_format(&rule);

	if (json_object_get(shown, host.text))
		return refuse(exchange, 400, "rules: '%s' is given twice", host.text);
	if (!json_is_array(list))
		return refuse(exchange, 400, "rules: '%s' must have an array of objects",
			      host.text);
	for (size_t i = 0; i < json_array_size(list); i++)
		if (take_rule(exchange, host.text, json_array_get(list, i), headers))
			return -ECANCELED;
	json_object_set(shown, host.text, list);
	return 0;
}

/* On E2B a host with no headers is exempt from a wildcard's, which --header cannot say. */
static bool is_exemption(const char *host, json_t *headers)
{
	bool is_covered = false;
	struct rule other;
	struct err err;

	for (size_t i = 0; i < json_array_size(headers); i++) {
		const char *text = text_member(json_array_get(headers, i), "host");

		if (!strcmp(text, host))
			return false;
		is_covered |= !rule_parse(text, &other, &err) && rule_covers_name(&other, host);
	}
	return is_covered;
}

int egress_headers_take(struct exchange *exchange, json_t *request)
{
	json_t *network = json_object_get(request, "network"), *list;
	json_t *rules = json_object_get(network, "rules");
	const char *host;

	if (!rules)
		return 0;
	if (json_object_size(rules) > MAX_HOSTS)
		return refuse(exchange, 400, "'rules' may have at most %d hosts", MAX_HOSTS);

	json_auto_t *shown = json_object();
	json_auto_t *headers = json_array();

	json_object_foreach (rules, host, list)
		if (take_host(exchange, host, list, shown, headers))
			return -ECANCELED;
	json_object_foreach (shown, host, list)
		if (is_exemption(host, headers))
			return refuse(
				exchange, 400,
				"rules: '%s' sets no header, and this server cannot exempt it "
				"from a wildcard's (give it a header of its own)",
				host);
	if (json_object_set(network, "rules", shown) ||
	    json_object_set(request, "headers", headers))
		return refuse(exchange, 500, "out of memory");
	return 0;
}

void egress_headers_specs(json_t *record, struct word_list *specs)
{
	json_t *headers = json_object_get(record, "headers"), *header;
	size_t i;

	json_array_foreach (headers, i, header)
		words_add(specs, "%s=env:%s@%s", text_member(header, "name"),
			  text_member(header, "variable"), text_member(header, "host"));
}

void egress_secrets(json_t *record, struct word_list *env)
{
	json_t *headers = json_object_get(record, "headers"), *header;
	size_t i;

	json_array_foreach (headers, i, header)
		words_add(env, "%s=%s", text_member(header, "variable"),
			  text_member(header, "value"));
}
