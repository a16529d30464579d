/* Arithmetic on rules: what a ceiling grants of a wish, and what is left of a block. */
#pragma once

#include "vmm/net/rule.h"

/* Zero-initialise it. Past RULES_MAX, it takes no more and `items.failed` is set. */
struct rule_list {
	struct buf items;
};

void rule_list_add(struct rule_list *list, const struct rule *rule);
size_t rule_list_count(const struct rule_list *list);
const struct rule *rule_list_at(const struct rule_list *list, size_t index);
void rule_list_free(struct rule_list *list);
#define SCOPED_RULE_LIST __attribute__((cleanup(rule_list_free))) struct rule_list

/*
 * Adds allow rules that open what `asked` does, and nothing that `ceiling` does not. Its target
 * must lie within a single rule's. Ports or a protocol that it names must all be there; where it
 * names none, it gets the ceiling's. False, with nothing added, if it is refused.
 */
MUST_CHECK bool ceiling_grant(const struct rule_list *ceiling, const struct rule *asked,
			      struct rule_list *granted);

/* Adds the fewest address rules that cover `whole` but none of `holes`, which it reorders. */
void block_carve(struct block whole, struct block *holes, size_t count, struct rule_list *left);
