#include "tools/serve/query.h"

#include "vmm/base/text.h"

struct checking {
	struct exchange *exchange;
	const struct query_parameter *known;
};

static int check_one(void *context, const char *name, const char *value)
{
	const struct checking *checking = context;
	const struct query_parameter *known = checking->known;

	while (known->name && strcmp(known->name, name) != 0)
		known++;
	if (!known->name)
		return refuse(checking->exchange, 400, "this server has no filter '%.100s'", name);
	if (known->count && parse_count(value, known->count))
		return refuse(checking->exchange, 400, "'%.100s' is no value for %s", value, name);
	return 0;
}

int query_check(struct exchange *exchange, const struct query_parameter *known)
{
	return exchange_each_query(exchange, check_one, &(struct checking){exchange, known});
}
