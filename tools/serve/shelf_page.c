#include "tools/serve/shelf_page.h"

#include <inttypes.h>
#include <stdio.h>

#include "vmm/base/text.h"

#define MAX_PAGE 100

struct page {
	struct exchange *exchange;
	const char *const *filters;
	uint64_t limit, before_ns;
};

static int read_parameter(void *context, const char *name, const char *value)
{
	struct page *page = context;
	uint64_t *number = !strcmp(name, "limit")       ? &page->limit
			   : !strcmp(name, "nextToken") ? &page->before_ns
							: NULL;

	if (number && (parse_count(value, number) || !*number))
		return refuse(page->exchange, 400, "'%.100s' is no value for %s", value, name);
	for (const char *const *filter = page->filters; *filter; filter++)
		if (!strcmp(*filter, name))
			return 0;
	return number ? 0 : refuse(page->exchange, 400, "this server has no filter '%.100s'", name);
}

int reply_page(struct exchange *exchange, const char *const *filters, describe_fn *describe)
{
	struct shelf *shelf = exchange->state;
	struct page page = {exchange, filters, MAX_PAGE, UINT64_MAX};
	int rc = exchange_each_query(exchange, read_parameter, &page);

	if (rc)
		return rc;

	SCOPED_LOCK(&shelf->lock);
	json_t *entries = json_array();
	bool has_more = false;
	char token[24];

	EACH_VERSION (version, shelf) {
		json_auto_t *entry =
			version->created_ns < page.before_ns ? describe(exchange, version) : NULL;

		if (!entry)
			continue;
		if ((has_more = json_array_size(entries) == min_u64(page.limit, MAX_PAGE)))
			break;
		json_array_append(entries, entry);
		snprintf(token, sizeof(token), "%" PRIu64, version->created_ns);
	}
	rc = reply_json(exchange, 200, entries);
	if (has_more)
		reply_header(exchange, "X-Next-Token", token);
	return rc;
}
