/*
 * From E2B's lists to allow and deny rules. There, a sandbox reaches what allowOut lists, and all
 * else that denyOut does not. Here, "all else" is the operator's default policy.
 */
#pragma once

#include "tools/serve/program.h"

/* Reads the operator's rules, before any other call. */
MUST_CHECK int egress_rules_init(const struct server *server, struct err *err);
/*
 * Appends the rules for a record, without the operator's --deny. -EACCES for an entry beyond the
 * ceiling, and otherwise -EINVAL.
 */
MUST_CHECK int egress_rules(const struct server *server, json_t *record, struct word_list *allow,
			    struct word_list *deny, struct err *err);
/* A new array of those entries that the ceiling grants. */
json_t *egress_rules_granted(json_t *allow_out);
