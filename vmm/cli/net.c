/* net and port. */
#include <stdio.h>

#include "vmm/cli/cli.h"
#include "vmm/client/network.h"
#include "vmm/client/ports.h"
#include "vmm/protocol/describe.h"

#define LOOPBACK "127.0.0.1:"

static void tabulate_secret(struct slice secret, struct buf *table)
{
	const char *variable = settings_text(secret, SECRET_VARIABLE);
	const char *separator = "@", *label = secret_is_header(secret) ? "header" : "secret";
	SCOPED_BUF spec = {0};

	buf_printf(&spec, "%s=%s:%s", secret_label(secret), variable ? "env" : "file",
		   variable ? variable : settings_text(secret, SECRET_FILE));
	for (struct slice host; field_next_tagged(&secret, SECRET_HOST, &host); separator = ",")
		buf_printf(&spec, "%s%s", separator, value_str(host));
	if (!spec.failed)
		TABLE_ROW(table, label, (const char *)spec.data);
}

static struct short_text format_port(const char *prefix, uint16_t port)
{
	struct short_text out;

	snprintf(out.text, sizeof(out.text), "%s%u", prefix, port);
	return out;
}

static void tabulate_settings(struct slice settings, const json_t *described, struct buf *table)
{
	static const char *const labels[] = {[SETTING_ALLOW] = "allow",
					     [SETTING_DENY] = "deny",
					     [SETTING_ASK] = "ask",
					     [SETTING_DNS] = "dns",
					     [SETTING_TAP] = "tap"};
	json_int_t certificates = json_integer_value(json_object_get(described, "ca_certificates"));
	struct slice value;
	char text[64];

	if (!net_settings_need_gateway(settings) && !settings_have(settings, SETTING_TAP))
		TABLE_ROW(table, "allow", "(nothing)");
	for (uint16_t tag = 0; tag < (uint16_t)ARRAY_LEN(labels); tag++)
		for (struct slice rest = settings;
		     labels[tag] && field_next_tagged(&rest, tag, &value);)
			TABLE_ROW(table, labels[tag], value_str(value));
	for (struct slice rest = settings; field_next_tagged(&rest, SETTING_SECRET, &value);)
		tabulate_secret(value, table);
	snprintf(text, sizeof(text), "%lld certificate%s", certificates,
		 certificates == 1 ? "" : "s");
	if (certificates)
		TABLE_ROW(table, "ca", text);
	for (struct port_pair pair; settings_next_port(&settings, &pair);) {
		snprintf(text, sizeof(text), LOOPBACK "%u to %u", pair.host, pair.guest);
		TABLE_ROW(table, "port", text);
	}
}

static int show_settings(struct sandbox *sandbox, const struct arguments *arguments,
			 struct err *err)
{
	SCOPED_BUF settings = {0};
	struct buf table = {0};
	int rc = sandbox_read_network(sandbox, &settings, err);

	if (rc)
		return rc;

	json_t *described = describe_network(buf_slice(&settings), SIZE_MAX);

	tabulate_settings(buf_slice(&settings), described, &table);
	return print_listing(arguments, 0, described, &table, err);
}

static uint64_t settings_to_drop(const struct arguments *arguments)
{
	if (arguments->clear)
		return SETTINGS_OF_GATEWAY;
	if (arguments->add)
		return 0;
	return (arguments->allow.count || arguments->allow_files.count ? SETTING_BIT(SETTING_ALLOW)
								       : 0) |
	       (arguments->deny.count ? SETTING_BIT(SETTING_DENY) : 0);
}

static int net(struct client *client, const struct arguments *arguments, struct err *err)
{
	const struct net_change change = {settings_to_drop(arguments), arguments->sandbox.network};
	bool changes = change.dropped || change.added.len;
	struct sandbox sandbox;

	if (arguments->add && !changes && !arguments->allow_files.count)
		return err_set(err, EINVAL, "--add needs something to add (see: vmm net --help)");

	int rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err);

	if (!rc && changes)
		rc = sandbox_change_network(&sandbox, &change, err);
	return rc || ((changes || arguments->add) && !arguments->json)
		       ? rc
		       : show_settings(&sandbox, arguments, err);
}

static bool parse_port(const char *text, size_t len, uint16_t *port)
{
	char digits[16];
	uint64_t number;

	if (snprintf(digits, sizeof(digits), "%.*s", (int)len, text) >= (int)sizeof(digits) ||
	    parse_count(digits, &number) || number > UINT16_MAX)
		return false;
	*port = (uint16_t)number;
	return true;
}

static int parse_pair(const char *text, struct port_pair *pair, struct err *err)
{
	const char *colon = strchr(text, ':');
	const char *guest = colon ? colon + 1 : text;

	if ((colon && !parse_port(text, (size_t)(colon - text), &pair->host)) ||
	    !parse_port(guest, strlen(guest), &pair->guest) || !pair->guest)
		return err_set(
			err, EINVAL,
			"'%s' is not [HOST:]GUEST, with ports from 1 to 65535 (such as 8000 or "
			"8080:80; the address is always 127.0.0.1)",
			text);
	return 0;
}

/* Also as it was printed. */
static int parse_host_port(const char *text, uint16_t *port, struct err *err)
{
	const char *digits =
		strncmp(text, LOOPBACK, strlen(LOOPBACK)) ? text : text + strlen(LOOPBACK);

	if (!parse_port(digits, strlen(digits), port) || !*port)
		return err_set(err, EINVAL,
			       "--remove needs the host's port, from 1 to 65535, not '%s'", text);
	return 0;
}

static int list_ports(struct sandbox *sandbox, const struct arguments *arguments, struct err *err)
{
	SCOPED_BUF settings = {0};
	struct buf table = {0};
	json_t *array = json_array();
	int rc = sandbox_read_network(sandbox, &settings, err);
	struct slice rest = buf_slice(&settings);

	TABLE_ROW(&table, "HOST", "GUEST");
	for (struct port_pair pair; !rc && settings_next_port(&rest, &pair);) {
		TABLE_ROW(&table, format_port(LOOPBACK, pair.host).text,
			  format_port("", pair.guest).text);
		json_array_append_new(array, describe_port(pair));
	}
	return print_listing(arguments, rc, array, &table, err);
}

static int port(struct client *client, const struct arguments *arguments, struct err *err)
{
	const char *operand = arguments->operands.word[1];
	struct port_pair pair = {0};
	struct sandbox sandbox;
	int rc = arguments->remove ? parse_host_port(operand ? operand : "", &pair.host, err)
		 : operand         ? parse_pair(operand, &pair, err)
				   : 0;

	if (rc || (rc = sandbox_find(client, arguments->operands.word[0], &sandbox, err)))
		return rc;
	if (arguments->remove)
		return sandbox_unpublish(&sandbox, pair.host, err);
	if (!operand)
		return list_ports(&sandbox, arguments, err);
	if ((rc = sandbox_publish(&sandbox, &pair, err)))
		return rc;
	if (arguments->json)
		return print_json(describe_port(pair), err);
	puts(format_port(LOOPBACK, pair.host).text);
	return 0;
}

const struct command command_net = {
	.name = "net",
	.operands = "ID",
	.summary = "Show or change what a sandbox may reach",
	.details =
		"Each option replaces its own list, and leaves the rest. Connections that are no\n"
		"longer allowed are cut.",
	.example = "vmm net --add \"$id\" --allow pypi.org --allow files.pythonhosted.org",
	.options = OPTIONS_NETWORK | OPTIONS_NET_CHANGE | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 1,
	.run = net,
};

const struct command command_port = {
	.name = "port",
	.operands = "ID [[HOST:]GUEST]",
	.summary = "Publish a guest's TCP port on 127.0.0.1, or list those that are",
	.details =
		"With no HOST, it takes a free port. It prints the address, and returns at once.",
	.example = "curl \"http://$(vmm port \"$id\" 8000)/\"",
	.options = OPTIONS_REMOVE | OPTIONS_JSON,
	.min_operands = 1,
	.max_operands = 2,
	.run = port,
};
