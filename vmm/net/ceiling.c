#include "vmm/net/ceiling.h"

static const struct port_range all_ports = {1, UINT16_MAX};

size_t rule_list_count(const struct rule_list *list)
{
	return list->items.len / sizeof(struct rule);
}

void rule_list_add(struct rule_list *list, const struct rule *rule)
{
	if (rule_list_count(list) == RULES_MAX)
		list->items.failed = true;
	else
		buf_append(&list->items, rule, sizeof(*rule));
}

const struct rule *rule_list_at(const struct rule_list *list, size_t index)
{
	return (const struct rule *)list->items.data + index;
}

void rule_list_free(struct rule_list *list)
{
	buf_free(&list->items);
}

static bool is_named(const struct rule *rule)
{
	return rule->target == RULE_NAME || rule->target == RULE_BELOW_NAME;
}

static bool covers_target(const struct rule *limit, const struct rule *asked)
{
	if (limit->target == RULE_PUBLIC)
		return asked->target != RULE_BLOCK || !block_needed_bits(&asked->block);
	if (limit->target == RULE_BLOCK)
		return asked->target == RULE_BLOCK && block_holds(&limit->block, &asked->block) &&
		       limit->block.bits >= block_needed_bits(&asked->block);
	if (limit->target == asked->target && strcmp(limit->name.text, asked->name.text) == 0)
		return true;
	return limit->target == RULE_BELOW_NAME && is_named(asked) &&
	       rule_covers_name(limit, asked->name.text);
}

/* A name with no protocol is TCP whose SNI or Host is checked, which is less than tcp:// is. */
static bool covers_protocol(const struct rule *limit, const struct rule *asked)
{
	if (asked->protocol)
		return limit->protocol == asked->protocol || (!limit->protocol && !is_named(limit));
	return !is_named(asked) || limit->protocol != PROTOCOL_UDP;
}

static size_t count_ranges(const struct rule *rule)
{
	return rule->range_count ? rule->range_count : 1;
}

static struct port_range range_at(const struct rule *rule, size_t index)
{
	return rule->range_count ? rule->ranges[index] : all_ports;
}

/* The port after the longest run that a rule of `list` has from `port` on. */
static unsigned reach_from(const struct rule_list *list, unsigned port)
{
	unsigned end = port;

	for (size_t i = 0; i < rule_list_count(list); i++) {
		for (size_t k = 0; k < count_ranges(rule_list_at(list, i)); k++) {
			struct port_range range = range_at(rule_list_at(list, i), k);

			if (range.first <= port && range.last >= end)
				end = range.last + 1U;
		}
	}
	return end;
}

static bool have_named_ports(const struct rule_list *limits, const struct rule *asked)
{
	for (size_t i = 0; i < asked->range_count; i++) {
		for (unsigned port = asked->ranges[i].first, next; port <= asked->ranges[i].last;
		     port = next) {
			if ((next = reach_from(limits, port)) == port)
				return false;
		}
	}
	return true;
}

/* All of `asked` that `limit` has too, but for the ports. */
static struct rule narrowed_to(const struct rule *limit, const struct rule *asked)
{
	struct rule common = *asked;

	if (!is_named(asked) && limit->protocol)
		common.protocol = limit->protocol;
	/* Only a gateway knows the host's own addresses, as they are when a guest connects. */
	common.is_remote |= rule_opens_own(asked) && !rule_opens_own(limit);
	return common;
}

static void add_common_ports(const struct rule *limit, const struct rule *asked,
			     struct rule_list *granted)
{
	struct rule common = narrowed_to(limit, asked);

	if (!limit->range_count) {
		rule_list_add(granted, &common);
		return;
	}
	common.range_count = 0;
	for (size_t i = 0; i < count_ranges(asked); i++) {
		for (size_t k = 0; k < limit->range_count; k++) {
			struct port_range a = range_at(asked, i), b = limit->ranges[k];
			struct port_range both = {(uint16_t)max_u64(a.first, b.first),
						  (uint16_t)min_u64(a.last, b.last)};

			if (both.first > both.last)
				continue;
			if (common.range_count == RULE_MAX_PORT_RANGES) {
				rule_list_add(granted, &common);
				common.range_count = 0;
			}
			common.ranges[common.range_count++] = both;
		}
	}
	if (common.range_count)
		rule_list_add(granted, &common);
}

static bool takes_nothing_from(const struct rule *limit, const struct rule *asked)
{
	struct rule common = narrowed_to(limit, asked);

	return !limit->range_count && common.protocol == asked->protocol &&
	       common.is_remote == asked->is_remote;
}

bool ceiling_grant(const struct rule_list *ceiling, const struct rule *asked,
		   struct rule_list *granted)
{
	SCOPED_RULE_LIST limits = {0};

	for (size_t i = 0; i < rule_list_count(ceiling); i++) {
		const struct rule *limit = rule_list_at(ceiling, i);

		if (!covers_target(limit, asked) || !covers_protocol(limit, asked))
			continue;
		if (takes_nothing_from(limit, asked)) {
			rule_list_add(granted, asked);
			return true;
		}
		rule_list_add(&limits, limit);
	}
	if (!rule_list_count(&limits) || !have_named_ports(&limits, asked))
		return false;
	for (size_t i = 0; i < rule_list_count(&limits); i++)
		add_common_ports(rule_list_at(&limits, i), asked, granted);
	return true;
}

/* Moves the holes that lie in `block` to the front, and counts them. -1 if one holds all of it. */
static ptrdiff_t gather_holes(const struct block *block, struct block *holes, size_t count)
{
	ptrdiff_t found = 0;

	for (size_t i = 0; i < count; i++) {
		struct block hole = holes[i];

		if (block_holds(&hole, block))
			return -1;
		if (block_holds(block, &hole)) {
			holes[i] = holes[found];
			holes[found++] = hole;
		}
	}
	return found;
}

void block_carve(struct block whole, struct block *holes, size_t count, struct rule_list *left)
{
	struct piece {
		struct block block;
		size_t holes; /* the first ones, which are all that can touch it */
	} waiting[ADDRESS_BITS + 1] = {{whole, count}};

	for (size_t depth = 1; depth && !left->items.failed;) {
		struct piece piece = waiting[--depth];
		ptrdiff_t inside = gather_holes(&piece.block, holes, piece.holes);

		/* Halving an IPv6 block can give ::ffff:0:0/96, which a rule reads as all IPv4. */
		if (inside < 0 || !block_holds(&whole, &piece.block))
			continue;
		if (!inside) {
			rule_list_add(left, &(struct rule){RULE_BLOCK, .block = piece.block});
			continue;
		}

		unsigned bit = piece.block.bits++;

		piece.holes = (size_t)inside;
		waiting[depth] = piece;
		waiting[depth++].block.first.bytes[bit / 8] |= (uint8_t)(0x80 >> bit % 8);
		waiting[depth++] = piece;
	}
}
