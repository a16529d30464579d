/* The policy's verdict on a connection, from all that is known of it so far. */
#pragma once

#include "tools/gateway/pins.h"

/* What --ask's approval is shown as, in place of a rule. */
#define ASK_RULE "ask"

struct net_policy {
	struct rules allow, deny;
	bool asks;
};

/* Also allows the hosts of the secrets. Free it after a failure too. */
MUST_CHECK int net_policy_read(struct net_policy *policy, struct slice settings, struct err *err);
void net_policy_free(struct net_policy *policy);

struct subject {
	struct service service;
	struct address address; /* as the host spells it; a stand-in until its name is looked up */
	bool is_hosts_own;
	/* A name that led to the address. It is kept here, so that a pin's expiry cuts nothing. */
	struct host_name resolved;
	struct host_name claimed; /* by SNI or Host */
	bool is_unnamed;          /* its bytes turned out to name no host */
	bool was_greeted; /* the server spoke first, so it is not one that serves many names */
	bool is_approved; /* by --ask, for `resolved`, or for the address if that is "" */
};

enum ruling_kind {
	RULING_ALLOW,
	RULING_UNLISTED, /* a rule for its name or address would allow it, and so would --ask */
	RULING_DENY,
};

struct ruling {
	enum ruling_kind kind;
	const char *rule;   /* that decided, or NULL; it lasts as long as the policy */
	const char *reason; /* or NULL */
};

/* It may fill subject->resolved. */
struct ruling judge(const struct net_policy *policy, const struct pins *pins,
		    struct subject *subject);
/* Fills a denial's rule, reason and fix. */
void ruling_explain(struct ruling ruling, const struct subject *subject, struct net_event *event);
