/* Settings that pass their check load, and no rule opens what it is not explicit about. */
#include "tests/fuzz/fuzz.h"
#include "vmm/net/rule.h"
#include "vmm/net/settings.h"

static void check_address(const struct rules *rules, const struct rule *rule,
			  struct address address, struct service service)
{
	enum address_kind kind = address_classify(&address);
	struct address again = address_of(address_format(&address).text);

	check(address_equal(&again, &address));
	if (!rules_allow_address(rules, &address, false, service)) {
		check(!rules_allow_address(rules, &address, true, service));
		return;
	}
	check(rules_deny_address(rules, &address, service));
	check(kind != ADDRESS_UNUSABLE);
	check(kind == ADDRESS_PUBLIC || address_classify(&rule->block.first) == kind);
	check(kind != ADDRESS_METADATA || rule->block.bits == ADDRESS_BITS);
}

static bool check_rule(const char *text)
{
	static const char *const probes[] = {"203.0.113.5", "10.0.0.1",        "127.0.0.1",
					     "::1",         "169.254.169.254", "64:ff9b::a00:1"};
	struct rules rules = {0};
	struct rule rule;
	struct err err;

	if (rules_add(&rules, text, &err)) {
		check(!rules_count(&rules));
		return false;
	}
	check(!rule_parse(text, &rule, &err));

	struct rule again;

	check(!rule_parse(rule_format(&rule).text, &again, &err));
	check(again.target == rule.target && again.range_count == rule.range_count);
	check(!strcmp(rule_format(&again).text, rule_format(&rule).text));

	struct service service = {rule.protocol ? rule.protocol : PROTOCOL_TCP,
				  rule.ranges[0].last};

	if (rule.target == RULE_NAME || rule.target == RULE_BELOW_NAME)
		check(!rules_allow_name(&rules, rule.name.text, service) ==
		      (rule.target != RULE_NAME));
	check_address(&rules, &rule, rule.block.first, service);
	for (size_t i = 0; i < ARRAY_LEN(probes); i++)
		check_address(&rules, &rule, address_of(probes[i]), service);
	rules_free(&rules);
	return true;
}

void fuzz_one(struct slice input)
{
	struct err err;
	struct fields in = fields_of(input);
	bool accepted = !net_settings_check(input, &err);
	struct field field;

	check(!accepted || !has_field(&in, SETTING_TAP) || !net_settings_need_gateway(input));
	while (field_next(&input, &field)) {
		const char *text = value_str(field.value);
		struct host_name name;
		struct address address;

		check(host_name_parse(field.value, &name) || address_parse(field.value, &address));
		if (field.tag == SETTING_ALLOW || field.tag == SETTING_DENY)
			check((text && check_rule(text)) || !accepted);
	}
}

void fuzz_seeds(void)
{
	static const char *const rules[] = {
		"*.Example.test.:80,8000-8100", "udp://a.test",    "public",
		"remote@10.0.0.0/8:22",         "169.254.169.254", "[2001:db8::/32]:443",
		"tcp://[64:ff9b::]/96:1"};
	struct buf seed = {0};

	for (size_t i = 0; i < ARRAY_LEN(rules); i++) {
		put_str(&seed, i % 2 ? SETTING_ALLOW : SETTING_DENY, rules[i]);
		seed_add(&seed);
	}
	put_str(&seed, SETTING_ASK, "/bin/true");
	put_str(&seed, SETTING_DNS, "[::1]:5353");
	put_str(&seed, SETTING_CA, "-----BEGIN CERTIFICATE-----");
	IN_FIELD (&seed, SETTING_SECRET) {
		put_str(&seed, SECRET_NAME, "KEY");
		put_str(&seed, SECRET_HOST, "a.test:8443");
		put_str(&seed, SECRET_VARIABLE, "KEY");
	}
	seed_add(&seed);
	put_str(&seed, SETTING_TAP, "tap0");
	IN_FIELD (&seed, SETTING_PORT) {
		put_u64(&seed, PORT_ON_HOST, 8080);
		put_u64(&seed, PORT_IN_GUEST, 80);
	}
	seed_add(&seed);
}
