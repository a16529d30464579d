#include "vmm/net/rules.h"

#include "vmm/net/rule.h"
#include "vmm/net/scan.h"

struct entry {
	struct rule rule;
	size_t text_at;
};

struct query {
	const char *name;
	const struct address *address;
	struct service service;
	uint8_t min_bits; /* of a block that may allow the address; 0 if `public` does too */
	bool is_hosts_own;
};

size_t rules_count(const struct rules *rules)
{
	return rules->parsed.len / sizeof(struct entry);
}

int rules_add(struct rules *rules, const char *text, struct err *err)
{
	struct slice trimmed = scan_trim(slice_of_str(text));
	struct entry entry = {.text_at = rules->texts.len};
	int rc = rule_parse(text, &entry.rule, err);

	if (rc)
		return rc;
	if (rules_count(rules) == RULES_MAX)
		return err_set(
			err, E2BIG,
			"cannot add the rule '%.*s': a list holds at most %d (join some with "
			"*.name or a CIDR)",
			(int)trimmed.len, (const char *)trimmed.data, RULES_MAX);
	if (!buf_reserve(&rules->parsed, sizeof(entry)) ||
	    !buf_reserve(&rules->texts, trimmed.len + 1)) {
		rules->parsed.failed = rules->texts.failed = false;
		return err_sys(err, ENOMEM, "cannot add a rule");
	}
	buf_append(&rules->parsed, &entry, sizeof(entry));
	buf_append(&rules->texts, trimmed.data, trimmed.len);
	buf_append(&rules->texts, "", 1);
	return 0;
}

void rules_free(struct rules *rules)
{
	buf_free(&rules->parsed);
	buf_free(&rules->texts);
}

static const char *find(const struct rules *rules,
			bool (*matches)(const struct rule *, const struct query *),
			struct query query)
{
	const struct entry *entries = (const struct entry *)rules->parsed.data;

	for (size_t i = 0; i < rules_count(rules); i++) {
		if (matches(&entries[i].rule, &query))
			return (const char *)rules->texts.data + entries[i].text_at;
	}
	return NULL;
}

static bool covers_service(const struct rule *rule, struct service service)
{
	if (rule->protocol && rule->protocol != service.protocol)
		return false;
	for (size_t i = 0; i < rule->range_count; i++) {
		if (service.port >= rule->ranges[i].first && service.port <= rule->ranges[i].last)
			return true;
	}
	return !rule->range_count;
}

static bool allows_lookup(const struct rule *rule, const struct query *query)
{
	return rule->target == RULE_PUBLIC || rule_covers_name(rule, query->name);
}

const char *rules_allow_lookup(const struct rules *allow, const char *name)
{
	return find(allow, allows_lookup, (struct query){.name = name});
}

static bool denies_lookup(const struct rule *rule, const struct query *query)
{
	return !rule->protocol && !rule->range_count && rule_covers_name(rule, query->name);
}

const char *rules_deny_lookup(const struct rules *deny, const char *name)
{
	return find(deny, denies_lookup, (struct query){.name = name});
}

static bool covers_named_service(const struct rule *rule, const struct query *query)
{
	return covers_service(rule, query->service) && rule_covers_name(rule, query->name);
}

const char *rules_deny_name(const struct rules *deny, const char *name, struct service service)
{
	return find(deny, covers_named_service, (struct query){.name = name, .service = service});
}

static bool allows_name(const struct rule *rule, const struct query *query)
{
	return (rule->protocol || query->service.protocol == PROTOCOL_TCP) &&
	       covers_named_service(rule, query);
}

const char *rules_allow_name(const struct rules *allow, const char *name, struct service service)
{
	return find(allow, allows_name, (struct query){.name = name, .service = service});
}

static bool allows_unchecked(const struct rule *rule, const struct query *query)
{
	return rule->protocol && covers_named_service(rule, query);
}

const char *rules_allow_unchecked(const struct rules *allow, const char *name,
				  struct service service)
{
	return find(allow, allows_unchecked, (struct query){.name = name, .service = service});
}

static bool allows_address(const struct rule *rule, const struct query *query)
{
	if (!covers_service(rule, query->service) || (query->is_hosts_own && !rule_opens_own(rule)))
		return false;
	if (rule->target == RULE_PUBLIC)
		return !query->min_bits;
	return rule->target == RULE_BLOCK && rule->block.bits >= query->min_bits &&
	       block_covers(&rule->block, query->address);
}

const char *rules_allow_address(const struct rules *allow, const struct address *address,
				bool is_hosts_own, struct service service)
{
	struct query query = {.address = address,
			      .service = service,
			      .min_bits =
				      block_needed_bits(&(struct block){*address, ADDRESS_BITS}),
			      .is_hosts_own = is_hosts_own};

	if (address_classify(address) == ADDRESS_UNUSABLE)
		return NULL;
	return find(allow, allows_address, query);
}

static bool denies_address(const struct rule *rule, const struct query *query)
{
	if (!covers_service(rule, query->service))
		return false;
	if (rule->target == RULE_PUBLIC)
		return address_classify(query->address) == ADDRESS_PUBLIC;
	if (rule->target != RULE_BLOCK)
		return false;

	struct address inner = address_unwrap(query->address);

	return block_covers(&rule->block, query->address) || block_covers(&rule->block, &inner);
}

const char *rules_deny_address(const struct rules *deny, const struct address *address,
			       struct service service)
{
	return find(deny, denies_address, (struct query){.address = address, .service = service});
}
