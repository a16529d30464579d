#include "vmm/net/settings.h"

#include <limits.h>
#include <net/if.h>

#include "vmm/base/text.h"
#include "vmm/net/rule.h"
#include "vmm/net/scan.h"

#define SECRET_NAME_MAX 64
#define HEADER_PUNCTUATION "!#$%&'*+-.^`|~" /* RFC 9110, 5.6.2 */

static const struct {
	const char *option;
	size_t most;
	bool needs_gateway; /* to be enforced */
} kinds[] = {
	[SETTING_ALLOW] = {"--allow", RULES_MAX, true},
	[SETTING_DENY] = {"--deny", RULES_MAX, true},
	[SETTING_ASK] = {"--ask", 1, true},
	[SETTING_SECRET] = {"--secret or --header", NET_MAX_SECRETS, true},
	[SETTING_DNS] = {"--dns", 1, true},
	[SETTING_CA] = {"--ca", 1, true},
	[SETTING_TAP] = {"--tap", 1, false},
	[SETTING_PORT] = {"vmm port", NET_MAX_PORTS, false},
};

/* Those of the settings checked so far that must differ. */
struct seen {
	const char *secrets[NET_MAX_SECRETS];
	uint64_t ports[NET_MAX_PORTS];
	size_t secret_count, port_count;
};

static int refuse_damage(struct err *err)
{
	return err_set(err, EBADMSG, "the network settings are malformed");
}

/* Counts the fields by their tags, which must run from 1 to `last_tag`. */
static int count_tags(struct slice record, size_t *counts, uint16_t last_tag, struct err *err)
{
	struct field field;

	while (field_next(&record, &field)) {
		if (!field.tag || field.tag > last_tag)
			return err_set(err, EPROTONOSUPPORT,
				       "the network settings have a field, number %u, that this "
				       "release cannot enforce (use a newer vmm)",
				       field.tag);
		counts[field.tag]++;
	}
	return record.len ? refuse_damage(err) : 0;
}

static bool is_variable_name(const char *name)
{
	for (const char *at = name; *at; at++) {
		if (!scan_is_word((uint8_t)*at))
			return false;
	}
	return name[0] && !scan_is_digit((uint8_t)name[0]);
}

static bool is_absolute_path(const char *path)
{
	return path[0] == '/' && strlen(path) < PATH_MAX;
}

static int check_secret_hosts(struct slice record, const char *name, struct err *err)
{
	struct slice value;

	while (field_next_tagged(&record, SECRET_HOST, &value)) {
		const char *host = value_str(value);

		if (!host)
			return refuse_damage(err);
		if (!rule_is_plain_name(host))
			return err_set(err, EINVAL,
				       "%s has the bad host '%.200s' (write a name, *.name or "
				       "name:PORT)",
				       name, host);
	}
	return 0;
}

int net_check_header_name(const char *name, struct err *err)
{
	static const char *const reserved[] = {
		"host",    "content-length", "transfer-encoding", "connection", "keep-alive",
		"upgrade", "http2-settings", "trailer",           "te",         "expect"};
	size_t len = 0;

	while (name[len] &&
	       (scan_is_word((uint8_t)name[len]) || strchr(HEADER_PUNCTUATION, name[len])))
		len++;
	if (!len || name[len] || len > SECRET_NAME_MAX)
		return err_set(err, EINVAL,
			       "a header's name has 1 to %d letters, digits, hyphens and the like, "
			       "with no space or colon",
			       SECRET_NAME_MAX);
	for (size_t i = 0; i < ARRAY_LEN(reserved); i++) {
		if (strcasecmp(name, reserved[i]) == 0)
			return err_set(
				err, EINVAL,
				"the header %s cannot be set, since it decides how a request "
				"is carried",
				name);
	}
	return 0;
}

int net_check_secret_value(struct slice value, struct err *err)
{
	if (!value.len)
		return err_set(err, EINVAL, "its value is empty");
	if (value.len > NET_SECRET_MAX_BYTES)
		return err_set(err, EFBIG, "its value may have at most %s",
			       format_size(NET_SECRET_MAX_BYTES).text);
	for (size_t i = 0; i < value.len; i++)
		if (value.data[i] < ' ' || value.data[i] == 0x7f)
			return err_set(err, EINVAL,
				       "its value has a line break or another control character, "
				       "which no HTTP header can carry");
	return 0;
}

static int check_secret_name(const char *name, const char *header, struct seen *seen,
			     struct err *err)
{
	int rc = header ? net_check_header_name(header, err) : 0;

	if (rc)
		return rc;
	/* So that a header never takes the value of a secret with a placeholder. */
	if (header && !strchr(name, '@'))
		return refuse_damage(err);
	if (!header && (!is_variable_name(name) || strlen(name) > SECRET_NAME_MAX))
		return err_set(err, EINVAL,
			       "a secret's name must be a variable's (use up to %d letters, digits "
			       "and underscores, with no digit first)",
			       SECRET_NAME_MAX);
	for (size_t i = 0; i < seen->secret_count; i++) {
		if (strcmp(seen->secrets[i], name) != 0)
			continue;
		return header ? err_set(err, EINVAL, "%s is given twice (drop one)", name)
			      : err_set(err, EINVAL,
					"%s is given twice (list its hosts together: %s@HOST,HOST)",
					name, name);
	}
	seen->secrets[seen->secret_count++] = name;
	return 0;
}

/* A bad name or source is not shown, because it may be a value that was pasted in by mistake. */
static int check_secret(struct slice record, struct seen *seen, struct err *err)
{
	size_t counts[SECRET_HEADER + 1] = {0};
	int rc = count_tags(record, counts, SECRET_HEADER, err);
	struct fields in = fields_of(record);
	const char *name = get_str(&in, SECRET_NAME);
	const char *variable = get_str_or(&in, SECRET_VARIABLE, NULL);
	const char *file = get_str_or(&in, SECRET_FILE, NULL);
	const char *header = get_str_or(&in, SECRET_HEADER, NULL);

	if (rc)
		return rc;
	if (in.bad || counts[SECRET_NAME] != 1 || counts[SECRET_VALUE] ||
	    counts[SECRET_HEADER] > 1 || (header && counts[SECRET_HOST] != 1))
		return refuse_damage(err);
	if ((rc = check_secret_name(name, header, seen, err)))
		return rc;
	if (counts[SECRET_VARIABLE] + counts[SECRET_FILE] != 1 ||
	    (variable && !is_variable_name(variable)) || (file && !is_absolute_path(file)))
		return err_set(err, EINVAL,
			       "%s needs one source (give a variable's name or an absolute path)",
			       name);
	if (!counts[SECRET_HOST] || counts[SECRET_HOST] > RULES_MAX)
		return err_set(err, EINVAL, "%s needs from 1 to %d hosts (write %s@HOST)", name,
			       RULES_MAX, name);
	return check_secret_hosts(record, name, err);
}

static int check_port(struct slice record, struct seen *seen, struct err *err)
{
	size_t counts[PORT_IN_GUEST + 1] = {0};
	int rc = count_tags(record, counts, PORT_IN_GUEST, err);
	struct fields in = fields_of(record);
	uint64_t on_host = get_u64(&in, PORT_ON_HOST);
	uint64_t in_guest = get_u64(&in, PORT_IN_GUEST);

	if (rc)
		return rc;
	if (in.bad || counts[PORT_ON_HOST] != 1 || counts[PORT_IN_GUEST] != 1)
		return refuse_damage(err);
	/* On the host, 0 asks for a free one. */
	if (on_host > UINT16_MAX || !in_guest || in_guest > UINT16_MAX)
		return err_set(err, EINVAL, "ports are numbers from 1 to 65535");
	for (size_t i = 0; i < seen->port_count; i++) {
		if (on_host && seen->ports[i] == on_host)
			return err_set(err, EINVAL,
				       "the host's port %u is published twice (choose another)",
				       (unsigned)on_host);
	}
	seen->ports[seen->port_count++] = on_host;
	return 0;
}

/* As the kernel has it. A % would make it a pattern for a new interface. */
static bool is_interface_name(const char *name)
{
	return name[0] && strlen(name) < IFNAMSIZ && !strpbrk(name, "/:% \t\n\v\f\r") &&
	       strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static int check_text(uint16_t tag, const char *text, struct err *err)
{
	struct endpoint server;
	struct rule rule;

	if (tag == SETTING_ALLOW || tag == SETTING_DENY)
		return rule_parse(text, &rule, err);
	if (tag == SETTING_ASK && !is_absolute_path(text))
		return err_set(err, EINVAL, "'%.200s' is not an absolute path", text);
	if (tag == SETTING_DNS && endpoint_parse(text, DNS_PORT, &server))
		return err_set(err, EINVAL,
			       "'%.200s' is not an address (write 192.0.2.1, 192.0.2.1:5353 or "
			       "[2001:db8::1]:5353)",
			       text);
	if (tag == SETTING_CA && !strstr(text, "-----BEGIN CERTIFICATE-----"))
		return err_set(err, EINVAL, "it holds no certificate (give a PEM file)");
	if (tag == SETTING_TAP && !is_interface_name(text))
		return err_set(err, EINVAL,
			       "'%.200s' is not an interface's name (`ip tuntap` lists the taps)",
			       text);
	return 0;
}

static int check_field(struct field field, struct seen *seen, struct err *err)
{
	if (field.tag == SETTING_SECRET)
		return check_secret(field.value, seen, err);
	if (field.tag == SETTING_PORT)
		return check_port(field.value, seen, err);

	const char *text = value_str(field.value);

	return text ? check_text(field.tag, text, err) : refuse_damage(err);
}

static int check_counts(struct slice settings, struct err *err)
{
	size_t counts[ARRAY_LEN(kinds)] = {0};
	int rc = count_tags(settings, counts, ARRAY_LEN(kinds) - 1, err);

	if (rc)
		return rc;
	for (size_t tag = 1; tag < ARRAY_LEN(kinds); tag++) {
		if (counts[tag] > kinds[tag].most)
			return err_set(err, kinds[tag].most == 1 ? EINVAL : E2BIG,
				       "%s: %zu are given, but a sandbox takes at most %zu",
				       kinds[tag].option, counts[tag], kinds[tag].most);
		if (counts[tag] && kinds[tag].needs_gateway && counts[SETTING_TAP])
			return err_set(err, EINVAL,
				       "--tap cannot be combined with %s: a tap bypasses the "
				       "gateway, which enforces it (drop one of the two)",
				       kinds[tag].option);
	}
	return 0;
}

bool secret_is_header(struct slice secret)
{
	struct slice name;

	return field_next_tagged(&secret, SECRET_HEADER, &name);
}

const char *secret_option(struct slice secret)
{
	return secret_is_header(secret) ? "--header" : "--secret";
}

int net_settings_check(struct slice settings, struct err *err)
{
	struct seen seen = {0};
	struct field field;

	if (settings.len > NET_SETTINGS_MAX_BYTES)
		return err_set(
			err, E2BIG,
			"the network settings take more than %llu KiB (use fewer rules, or a "
			"smaller --ca file)",
			NET_SETTINGS_MAX_BYTES / KIB);

	int rc = check_counts(settings, err);

	if (rc)
		return rc;
	while (field_next(&settings, &field)) {
		rc = check_field(field, &seen, err);
		if (rc)
			return err_wrap(err, rc, "%s",
					field.tag == SETTING_SECRET ? secret_option(field.value)
								    : kinds[field.tag].option);
	}
	return 0;
}

bool net_settings_need_gateway(struct slice settings)
{
	struct fields in = fields_of(settings);

	return has_field(&in, SETTING_ALLOW) || has_field(&in, SETTING_ASK) ||
	       has_field(&in, SETTING_SECRET);
}
