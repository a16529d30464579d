#include "vmm/net/rule.h"

#include <stdio.h>

#include "vmm/net/scan.h"

#define SHOWN_BYTES 200 /* of a bad rule, so that the message has room for the fix */
/* A wider block is a catch-all, whose author did not have this host in mind. */
#define OWN_V4_MIN_BITS (ADDRESS_V4_FIRST_BIT + 8)
#define OWN_V6_MIN_BITS 16

static int parse_ports(struct slice text, struct rule *rule, struct err *err)
{
	do {
		struct slice item = scan_until(&text, ",");
		int first = scan_number(scan_trim(scan_until(&item, "-")));
		int last = scan_skip(&item, "-") ? scan_number(scan_trim(item)) : first;

		if (first <= 0 || last <= 0)
			return err_set(err, EINVAL,
				       "ports are numbers from 1 to 65535 (write :443, :80,443 or "
				       ":8000-8100, or leave them out for all)");
		if (first > last)
			return err_set(err, EINVAL, "the ports run backwards (write %d-%d)", last,
				       first);
		if (rule->range_count == RULE_MAX_PORT_RANGES)
			return err_set(err, EINVAL,
				       "it has more than %d ports or ranges (split it in two)",
				       RULE_MAX_PORT_RANGES);
		rule->ranges[rule->range_count++] =
			(struct port_range){(uint16_t)first, (uint16_t)last};
	} while (scan_skip(&text, ","));
	return 0;
}

static int refuse_path(struct err *err)
{
	return err_set(err, EINVAL, "a rule cannot have a path (give only the host and its ports)");
}

/* `length` is empty, or a slash and the length of the prefix. */
static int parse_block(struct slice host, struct slice length, struct rule *rule, struct err *err)
{
	int skipped = scan_count(host, ':') ? 0 : ADDRESS_V4_FIRST_BIT;
	int most = ADDRESS_BITS - skipped;
	int bits = scan_skip(&length, "/") ? scan_number(length) : most;
	struct address address;

	if (address_parse(host, &address))
		return err_set(err, EINVAL,
			       "it is not a valid address (write 192.0.2.1, 192.0.2.0/24:443 or "
			       "[2001:db8::1]:443)");
	if (bits < 0 || bits > most)
		return err_set(
			err, EINVAL,
			"what follows the slash must be a prefix length from 0 to %d (a rule "
			"cannot have a path)",
			most);
	rule->target = RULE_BLOCK;
	rule->block = block_around(&address, (uint8_t)(skipped + bits));
	if (address_equal(&rule->block.first, &address))
		return 0;
	return err_set(err, EINVAL,
		       "the address has bits set beyond its prefix (write %s/%d, or %s alone)",
		       address_format(&rule->block.first).text,
		       rule->block.bits -
			       (address_is_v4(&rule->block.first) ? ADDRESS_V4_FIRST_BIT : 0),
		       address_format(&address).text);
}

static int parse_name(struct slice host, struct rule *rule, struct err *err)
{
	struct slice below = host;

	if (scan_skip(&below, "*") && (!below.len || (scan_skip(&below, ".") && !below.len)))
		return err_set(err, EINVAL,
			       "* cannot stand alone (write " RULE_PUBLIC_WORD
			       " for the whole public internet)");
	rule->target = scan_skip(&host, "*.") ? RULE_BELOW_NAME : RULE_NAME;
	if (scan_count(host, '*') || scan_skip(&host, "."))
		return err_set(err, EINVAL,
			       "a wildcard is a whole first label (write *.example.com)");
	if (scan_count(host, ',') || scan_count(host, ' '))
		return err_set(err, EINVAL, "a rule has one host (give each its own rule)");
	if (host_name_parse(host, &rule->name))
		return err_set(err, EINVAL,
			       "it is neither a host name nor an address (write example.com, or "
			       "four decimal numbers with no leading zeros, as in 192.0.2.1)");
	if (rule->target == RULE_NAME && strcmp(rule->name.text, RULE_PUBLIC_WORD) == 0)
		rule->target = RULE_PUBLIC;
	return 0;
}

static struct slice take_length(struct slice *rest)
{
	return rest->len && rest->data[0] == '/' ? scan_until(rest, ":")
						 : (struct slice){rest->data, 0};
}

static int take_bracketed(struct slice *rest, struct rule *rule, struct err *err)
{
	struct slice inside = scan_until(rest, "]");
	struct slice host = scan_until(&inside, "/");

	if (!scan_skip(rest, "]") || !scan_count(host, ':'))
		return err_set(err, EINVAL,
			       "brackets go around an IPv6 address (write [2001:db8::1]:443)");
	return parse_block(host, inside.len ? inside : take_length(rest), rule, err);
}

/* Leaves the ports, with their colon, in `rest`. */
static int take_target(struct slice *rest, struct rule *rule, struct err *err)
{
	struct slice after = *rest;
	bool is_v6 = scan_count(scan_until(&after, "/"), ':') > 1;
	struct address address;

	if (scan_skip(rest, "["))
		return take_bracketed(rest, rule, err);

	struct slice host = scan_until(rest, is_v6 ? "/" : ":/");

	if (is_v6 || !address_parse(host, &address))
		return parse_block(host, take_length(rest), rule, err);

	int rc = parse_name(host, rule, err);

	return !rc && after.len ? refuse_path(err) : rc;
}

static int parse_trimmed(struct slice text, struct rule *rule, struct err *err)
{
	if (!text.len)
		return err_set(err, EINVAL, "it is empty (give a name, an address or a CIDR)");
	if (text.len >= RULE_TEXT_BYTES)
		return err_set(err, EINVAL, "it is longer than %d bytes", RULE_TEXT_BYTES - 1);
	for (size_t i = 0; i < text.len; i++) {
		if (!scan_is_printable(text.data[i]))
			return err_set(err, EINVAL,
				       "it is not printable ASCII (write an international name in "
				       "its xn-- form)");
	}
	if (scan_skip(&text, "tcp://"))
		rule->protocol = PROTOCOL_TCP;
	else if (scan_skip(&text, "udp://"))
		rule->protocol = PROTOCOL_UDP;
	if (memmem(text.data, text.len, "://", 3))
		return err_set(err, EINVAL,
			       "a rule is not a URL, and only tcp:// or udp:// can start it (write "
			       "the host and port, as in example.com:443)");
	rule->is_remote = scan_skip(&text, RULE_REMOTE_PREFIX);

	int rc = take_target(&text, rule, err);

	if (!rc && rule->is_remote && rule->target != RULE_BLOCK)
		return err_set(err, EINVAL, RULE_REMOTE_PREFIX " goes before an address or a CIDR");
	if (rc || !text.len)
		return rc;
	if (scan_count(text, '/'))
		return refuse_path(err);
	if (!scan_skip(&text, ":"))
		return err_set(err, EINVAL, "ports follow a colon (write [2001:db8::1]:443)");
	return parse_ports(text, rule, err);
}

int rule_parse(const char *text, struct rule *rule, struct err *err)
{
	struct slice trimmed = scan_trim(slice_of_str(text));

	*rule = (struct rule){0};

	int rc = parse_trimmed(trimmed, rule, err);

	if (rc)
		return err_wrap(err, rc, "bad rule '%.*s%s'",
				(int)min_u64(trimmed.len, SHOWN_BYTES), (const char *)trimmed.data,
				trimmed.len > SHOWN_BYTES ? "..." : "");
	return 0;
}

bool rule_is_plain_name(const char *text)
{
	struct rule rule;
	struct err err;

	return !rule_parse(text, &rule, &err) && !rule.protocol &&
	       (rule.target == RULE_NAME || rule.target == RULE_BELOW_NAME);
}

#define APPEND(out, ...)                                                                           \
	snprintf((out)->text + strlen((out)->text), sizeof((out)->text) - strlen((out)->text),     \
		 __VA_ARGS__)

static void format_block(const struct rule *rule, struct rule_text *out)
{
	bool is_v4 = address_is_v4(&rule->block.first), has_brackets = !is_v4 && rule->range_count;

	APPEND(out, "%s%s%s", rule->is_remote ? RULE_REMOTE_PREFIX : "", has_brackets ? "[" : "",
	       address_format(&rule->block.first).text);
	if (rule->block.bits < ADDRESS_BITS)
		APPEND(out, "/%d", rule->block.bits - (is_v4 ? ADDRESS_V4_FIRST_BIT : 0));
	if (has_brackets)
		APPEND(out, "]");
}

struct rule_text rule_format(const struct rule *rule)
{
	struct rule_text out = {""};

	if (rule->protocol)
		APPEND(&out, "%s://", rule->protocol == PROTOCOL_TCP ? "tcp" : "udp");
	if (rule->target == RULE_BLOCK)
		format_block(rule, &out);
	else
		APPEND(&out, "%s%s", rule->target == RULE_BELOW_NAME ? "*." : "",
		       rule->target == RULE_PUBLIC ? RULE_PUBLIC_WORD : rule->name.text);
	for (size_t i = 0; i < rule->range_count; i++) {
		APPEND(&out, "%c%u", i ? ',' : ':', rule->ranges[i].first);
		if (rule->ranges[i].last != rule->ranges[i].first)
			APPEND(&out, "-%u", rule->ranges[i].last);
	}
	return out;
}

bool rule_covers_name(const struct rule *rule, const char *name)
{
	if (rule->target == RULE_NAME)
		return strcmp(rule->name.text, name) == 0;
	if (rule->target != RULE_BELOW_NAME)
		return false;

	size_t len = strlen(name);
	size_t suffix = strlen(rule->name.text);

	return len > suffix + 1 && name[len - suffix - 1] == '.' &&
	       strcmp(name + len - suffix, rule->name.text) == 0;
}

bool rule_opens_own(const struct rule *rule)
{
	return rule->target == RULE_BLOCK && !rule->is_remote &&
	       rule->block.bits >=
		       (address_is_v4(&rule->block.first) ? OWN_V4_MIN_BITS : OWN_V6_MIN_BITS);
}
