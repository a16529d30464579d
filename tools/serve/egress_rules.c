#include "tools/serve/egress_rules.h"

#include "vmm/net/ceiling.h"

#define MAX_ENTRIES 1024

/* The default policy too. */
static struct rule_list ceiling;

struct wishes {
	struct rule_list allowed, denied;
	bool denies_all;
};

static void wishes_free(struct wishes *wishes)
{
	rule_list_free(&wishes->allowed);
	rule_list_free(&wishes->denied);
}

static int add_to_ceiling(const char *option, const struct texts *texts, struct err *err)
{
	for (size_t i = 0; i < texts->count; i++) {
		struct rule rule;
		int rc = rule_parse(texts->text[i], &rule, err);

		if (rc)
			return err_wrap(err, rc, "%s", option);
		rule_list_add(&ceiling, &rule);
	}
	return ceiling.items.failed
		       ? err_set(err, E2BIG, "--allow and --ceiling take at most %d rules in all",
				 RULES_MAX)
		       : 0;
}

int egress_rules_init(const struct server *server, struct err *err)
{
	int rc = add_to_ceiling("--allow", &server->allow, err);

	return rc ? rc : add_to_ceiling("--ceiling", &server->ceiling, err);
}

static bool is_bare_block(const struct rule *rule)
{
	return rule->target == RULE_BLOCK && !rule->protocol && !rule->range_count &&
	       !rule->is_remote;
}

/* The SDKs' ALL_TRAFFIC, which stands for names and IPv6 as well. */
static bool is_all_traffic(const struct rule *rule)
{
	return is_bare_block(rule) && address_is_v4(&rule->block.first) &&
	       rule->block.bits == ADDRESS_V4_FIRST_BIT;
}

static bool grant(const struct rule *asked, struct rule_list *granted)
{
	return (is_all_traffic(asked) &&
		ceiling_grant(&ceiling, &(struct rule){.target = RULE_PUBLIC}, granted)) ||
	       ceiling_grant(&ceiling, asked, granted);
}

static int read_list(json_t *network, const char *name, struct rule_list *list, struct err *err)
{
	json_t *entries = json_object_get(network, name);

	if (json_array_size(entries) > MAX_ENTRIES)
		return err_set(err, EINVAL, "'%s' may have at most %d entries", name, MAX_ENTRIES);
	for (size_t i = 0; i < json_array_size(entries); i++) {
		const char *text = json_string_value(json_array_get(entries, i));
		struct rule rule;

		if (rule_parse(text ? text : "", &rule, err))
			return err_wrap(err, -EINVAL, "%s", name);
		rule_list_add(list, &rule);
	}
	return list->items.failed ? err_sys(err, ENOMEM, "cannot read %s", name) : 0;
}

static int read_wishes(json_t *record, struct wishes *wishes, struct err *err)
{
	json_t *network = json_object_get(record, "network");
	int rc = read_list(network, "allowOut", &wishes->allowed, err);

	if (rc || (rc = read_list(network, "denyOut", &wishes->denied, err)))
		return rc;
	wishes->denies_all = json_is_false(json_object_get(record, "allow_internet_access"));
	for (size_t i = 0; i < rule_list_count(&wishes->denied); i++) {
		const struct rule *rule = rule_list_at(&wishes->denied, i);

		if (!is_bare_block(rule))
			return err_set(err, EINVAL,
				       "denyOut: '%s' is not a plain address or CIDR (deny "
				       "0.0.0.0/0, and list the exceptions in allowOut)",
				       rule_format(rule).text);
		wishes->denies_all |= is_all_traffic(rule);
	}
	return 0;
}

static bool may_be_denied(const struct rule *allowed, const struct rule_list *denied)
{
	for (size_t i = 0; i < rule_list_count(denied); i++) {
		const struct block *block = &rule_list_at(denied, i)->block;

		if (allowed->target != RULE_BLOCK || block_holds(block, &allowed->block) ||
		    block_holds(&allowed->block, block))
			return true;
	}
	return false;
}

/* A deny rule beats an allow rule, so what E2B would let through is cut out of it. */
static int carve_denials(const struct wishes *wishes, struct rule_list *left, struct err *err)
{
	struct block holes[MAX_ENTRIES];
	size_t count = 0;

	for (size_t i = 0; i < rule_list_count(&wishes->allowed); i++) {
		const struct rule *rule = rule_list_at(&wishes->allowed, i);

		if (is_bare_block(rule))
			holes[count++] = rule->block;
		else if (may_be_denied(rule, &wishes->denied))
			return err_set(err, EINVAL,
				       "allowOut: '%s' can be an exception only to a denyOut of "
				       "0.0.0.0/0 (deny that, or allow plain addresses)",
				       rule_format(rule).text);
	}
	for (size_t i = 0; i < rule_list_count(&wishes->denied); i++)
		block_carve(rule_list_at(&wishes->denied, i)->block, holes, count, left);
	return 0;
}

static void add_formatted(const struct rule_list *list, struct word_list *words)
{
	for (size_t i = 0; i < rule_list_count(list); i++)
		words_add(words, "%s", rule_format(rule_list_at(list, i)).text);
}

int egress_rules(const struct server *server, json_t *record, struct word_list *allow,
		 struct word_list *deny, struct err *err)
{
	__attribute__((cleanup(wishes_free))) struct wishes wishes = {0};
	SCOPED_RULE_LIST granted = {0};
	SCOPED_RULE_LIST carved = {0};
	int rc = read_wishes(record, &wishes, err);

	if (rc || (!wishes.denies_all && (rc = carve_denials(&wishes, &carved, err))))
		return rc;
	for (size_t i = 0; i < rule_list_count(&wishes.allowed); i++)
		if (!grant(rule_list_at(&wishes.allowed, i), &granted))
			return err_set(err, EACCES,
				       "allowOut: '%s' is more than this server lets a sandbox "
				       "reach (its operator can add it with --ceiling)",
				       rule_format(rule_list_at(&wishes.allowed, i)).text);
	if (!wishes.denies_all)
		words_add_texts(allow, &server->allow);
	add_formatted(&granted, allow);
	add_formatted(&carved, deny);
	if (granted.items.failed || carved.items.failed || allow->count > RULES_MAX ||
	    deny->count + server->deny.count > RULES_MAX)
		return err_set(err, EINVAL,
			       "allowOut and denyOut come to more than %d rules (list fewer)",
			       RULES_MAX);
	return 0;
}

json_t *egress_rules_granted(json_t *allow_out)
{
	json_t *kept = json_array();

	for (size_t i = 0; i < json_array_size(allow_out); i++) {
		json_t *entry = json_array_get(allow_out, i);
		SCOPED_RULE_LIST granted = {0};
		struct rule rule;
		struct err err;

		if (json_is_string(entry) && !rule_parse(json_string_value(entry), &rule, &err) &&
		    grant(&rule, &granted))
			json_array_append(kept, entry);
	}
	return kept;
}
