#include "tools/gateway/judge.h"

#include <stdio.h>

#include "vmm/base/text.h"
#include "vmm/net/settings.h"

#define HTTPS_PORT ":443"

static const char not_public[] = "it is not a public address, so it needs an address rule";
static const char names_no_host[] = "the connection named no host by SNI or Host";
static const char not_resolved[] = "that name was not resolved to this address";

static int allow_secret_hosts(struct rules *allow, struct slice secret, struct err *err)
{
	int rc = 0;

	for (struct slice host; !rc && field_next_tagged(&secret, SECRET_HOST, &host);) {
		SCOPED_BUF rule = {0};

		buf_printf(&rule, "%s%s", value_str(host),
			   strchr(value_str(host), ':') ? "" : HTTPS_PORT);
		rc = rule.failed ? err_sys(err, ENOMEM, "cannot read the rules")
				 : rules_add(allow, (const char *)rule.data, err);
	}
	return rc;
}

int net_policy_read(struct net_policy *policy, struct slice settings, struct err *err)
{
	int rc = net_settings_check(settings, err);

	*policy = (struct net_policy){0};
	for (struct field field; !rc && field_next(&settings, &field);) {
		if (field.tag == SETTING_ALLOW || field.tag == SETTING_DENY)
			rc = rules_add(field.tag == SETTING_ALLOW ? &policy->allow : &policy->deny,
				       value_str(field.value), err);
		else if (field.tag == SETTING_SECRET && !secret_is_header(field.value))
			rc = allow_secret_hosts(&policy->allow, field.value, err);
		policy->asks |= field.tag == SETTING_ASK;
	}
	return rc;
}

void net_policy_free(struct net_policy *policy)
{
	rules_free(&policy->allow);
	rules_free(&policy->deny);
}

/* What the rules say of the names that led to an address. */
struct names {
	const char *denied_by, *allowed_by;
	bool any_is_open, has_claimed;
	const struct host_name *best;
};

static void weigh_name(const struct net_policy *policy, const struct subject *subject,
		       const struct host_name *name, struct names *names)
{
	const char *denial = rules_deny_name(&policy->deny, name->text, subject->service);
	bool is_claimed = !strcmp(name->text, subject->claimed.text);
	/* A name that it gave earlier does not vouch for bytes that name no host. */
	bool may_match = subject->is_unnamed ? subject->was_greeted
					     : is_claimed || !subject->claimed.text[0];

	names->denied_by = denial ? denial : names->denied_by;
	names->any_is_open |= !denial;
	names->has_claimed |= is_claimed;
	if (!names->best)
		names->best = name;
	if (denial || names->allowed_by)
		return;
	names->allowed_by = rules_allow_unchecked(&policy->allow, name->text, subject->service);
	if (!names->allowed_by && may_match)
		names->allowed_by = rules_allow_name(&policy->allow, name->text, subject->service);
	if (names->allowed_by || is_claimed)
		names->best = name;
}

static struct names weigh_names(const struct net_policy *policy, const struct pins *pins,
				struct subject *subject)
{
	struct names names = {0};

	if (subject->resolved.text[0])
		weigh_name(policy, subject, &subject->resolved, &names);
	for (const struct pin *pin = NULL; (pin = pins_next(pins, &subject->address, pin));)
		weigh_name(policy, subject, &pin->name, &names);
	/* An approval is for the name that was asked about. */
	if (names.best && names.best != &subject->resolved && !subject->is_approved)
		subject->resolved = *names.best;
	return names;
}

static bool approval_covers(const struct subject *subject)
{
	return subject->is_approved && (!subject->claimed.text[0] || !subject->resolved.text[0] ||
					!strcmp(subject->claimed.text, subject->resolved.text));
}

struct ruling judge(const struct net_policy *policy, const struct pins *pins,
		    struct subject *subject)
{
	const struct address *address = &subject->address;
	const struct names names = weigh_names(policy, pins, subject);
	bool is_real = !is_stand_in(address) || !names.best, claims = subject->claimed.text[0];
	enum address_kind kind = is_real ? address_classify(address) : ADDRESS_PUBLIC;
	const char *rule = NULL;

	if (kind == ADDRESS_UNUSABLE)
		return (struct ruling){RULING_DENY, NULL, "no rule can open that address"};
	if ((is_real && (rule = rules_deny_address(&policy->deny, address, subject->service))) ||
	    (rule = claims ? rules_deny_name(&policy->deny, subject->claimed.text, subject->service)
		    : names.any_is_open && !subject->is_unnamed ? NULL
								: names.denied_by))
		return (struct ruling){RULING_DENY, rule, "a --deny rule covers it"};
	if (is_real && (rule = rules_allow_address(&policy->allow, address, subject->is_hosts_own,
						   subject->service)))
		return (struct ruling){RULING_ALLOW, rule, NULL};
	if (kind != ADDRESS_PUBLIC || subject->is_hosts_own)
		return (struct ruling){RULING_DENY, NULL, not_public};
	if (names.allowed_by)
		return (struct ruling){RULING_ALLOW, names.allowed_by, NULL};
	if (policy->asks && approval_covers(subject))
		return (struct ruling){RULING_ALLOW, ASK_RULE, NULL};
	if (claims && !names.has_claimed &&
	    rules_allow_name(&policy->allow, subject->claimed.text, subject->service))
		return (struct ruling){RULING_DENY, NULL, not_resolved};
	return (struct ruling){RULING_UNLISTED, NULL, subject->is_unnamed ? names_no_host : NULL};
}

void ruling_explain(struct ruling ruling, const struct subject *subject, struct net_event *event)
{
	struct endpoint to = {subject->address, subject->service.port};
	const char *name =
		event->name.text[0] && ruling.reason != not_public ? event->name.text : NULL;
	struct net_event suggestion = {0};

	event->verdict = NET_DENIED;
	text_copy(event->rule, sizeof(event->rule), ruling.rule ? ruling.rule : "");
	text_copy(event->reason, sizeof(event->reason), ruling.reason ? ruling.reason : "");
	if (ruling.kind != RULING_UNLISTED && ruling.reason != not_public)
		return;
	if (name && is_stand_in(&to.address))
		to.address = address_of("192.0.2.1"); /* any public one gets the name suggested */
	net_event_suggest(&suggestion, name, subject->service.protocol, &to);
	snprintf(event->fix, sizeof(event->fix), "%s%.500s",
		 name && ruling.reason == names_no_host ? "tcp://" : "", suggestion.fix);
}
