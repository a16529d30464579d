#include "tools/serve/shelf_page.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/serve/query.h"

#define MAX_PAGE 100

int reply_page(struct exchange *exchange, const char *const filters[2], describe_fn *describe)
{
	struct shelf *shelf = exchange->state;
	const char *given = exchange_query(exchange, "nextToken");
	/* It has more digits than a count may. */
	uint64_t before_ns = given ? strtoull(given, NULL, 10) : UINT64_MAX, limit = MAX_PAGE;
	const struct query_parameter known[] = {{"limit", &limit},
						{"nextToken", NULL},
						{filters[0], NULL},
						{filters[1], NULL},
						{0}};
	int rc = query_check(exchange, known);

	if (rc || !limit)
		return rc ? rc : refuse(exchange, 400, "'limit' cannot be 0");
	if (!before_ns)
		return refuse(exchange, 400, "'%.100s' is no value for nextToken", given);

	SCOPED_LOCK(&shelf->lock);
	json_t *entries = json_array();
	bool has_more = false;
	char token[24];

	EACH_VERSION (version, shelf) {
		json_auto_t *entry =
			version->created_ns < before_ns ? describe(exchange, version) : NULL;

		if (!entry)
			continue;
		if ((has_more = json_array_size(entries) == min_u64(limit, MAX_PAGE)))
			break;
		json_array_append(entries, entry);
		snprintf(token, sizeof(token), "%" PRIu64, version->created_ns);
	}
	rc = reply_json(exchange, 200, entries);
	if (has_more)
		reply_header(exchange, "X-Next-Token", token);
	return rc;
}
