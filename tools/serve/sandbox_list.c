/* GET /sandboxes. A page's token is TIME-ID, of its last sandbox, which may be gone by the next. */
#include "tools/serve/sandbox_list.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/serve/sandbox_json.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

#define MAX_PAGE 100

static int read_states(struct list_filter *filter, const char *text)
{
	for (size_t len; *text; text += len + !!text[len]) {
		len = strcspn(text, ",");
		if (len == strlen("running") && !strncmp(text, "running", len))
			filter->running = true;
		else if (len == strlen("paused") && !strncmp(text, "paused", len))
			filter->paused = true;
		else
			return -EINVAL;
	}
	return 0;
}

/* The SDKs encode each name and value twice more than the query itself. */
static int read_metadata(struct list_filter *filter, const char *text)
{
	char *copy = strdup(text), *rest = copy;
	int rc = copy ? 0 : -ENOMEM;

	for (char *name; !rc && (name = strsep(&rest, "&")) && *name;) {
		char *value = strchr(name, '=');

		if (value)
			*value++ = '\0';
		for (int round = 0; value && round < 2; round++) {
			MHD_http_unescape(name);
			MHD_http_unescape(value);
		}
		if (!value || json_object_set_new(filter->metadata, name, json_string(value)))
			rc = -EINVAL;
	}
	free(copy);
	return rc;
}

static int read_time(const char *text, uint64_t *ns)
{
	struct tm time = {0};
	char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &time);
	double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;

	if (!rest || fraction >= 1 || (*rest && (!(rest = strptime(rest, "%z", &time)) || *rest)))
		return -EINVAL;

	long offset = time.tm_gmtoff;
	time_t seconds = timegm(&time) - offset;

	*ns = seconds < 0 ? 0
			  : min_u64((uint64_t)seconds, UINT32_MAX) * NS_PER_S +
				    (uint64_t)(fraction * (double)NS_PER_S);
	return 0;
}

static int read_token(struct list_filter *filter, const char *text)
{
	char *dash;

	filter->token_ns = strtoull(text, &dash, 10);
	filter->token_id = dash + 1;
	return *dash == '-' ? 0 : -EINVAL;
}

static int read_parameter(void *context, const char *name, const char *value)
{
	struct list_filter *filter = context;
	int rc = 0;

	/* The old route has no pages, so it lists only the running, which are few. */
	if (!strcmp(name, "state") && filter->is_paged)
		rc = read_states(filter, value);
	else if (!strcmp(name, "metadata"))
		rc = read_metadata(filter, value);
	else if (!strcmp(name, "template"))
		filter->template = value;
	else if (!strcmp(name, "startedAfter"))
		rc = read_time(value, &filter->after_ns);
	else if (!strcmp(name, "order"))
		rc = !(filter->ascending = !strcmp(value, "asc")) && strcmp(value, "desc") != 0;
	else if (!strcmp(name, "limit"))
		rc = parse_count(value, &filter->limit) || !filter->limit;
	else if (!strcmp(name, "nextToken"))
		rc = read_token(filter, value);
	else
		return refuse(filter->exchange, 400, "this server has no filter '%.100s'", name);
	return rc ? refuse(filter->exchange, 400, "'%.100s' is no value for %s", value, name) : 0;
}

bool list_follows_token(const struct list_filter *filter, uint64_t created_ns, const char *id)
{
	if (!filter->token_id)
		return true;

	int order = created_ns == filter->token_ns  ? strcmp(id, filter->token_id)
		    : created_ns > filter->token_ns ? 1
						    : -1;

	return filter->ascending ? order > 0 : order < 0;
}

static bool passes(const struct hosted *sandbox, void *context)
{
	const struct list_filter *filter = context;

	if (sandbox->tenant != filter->exchange->tenant || sandbox->created_ns < filter->after_ns ||
	    !list_follows_token(filter, sandbox->created_ns, sandbox->id))
		return false;

	json_auto_t *record = hosted_record((struct hosted *)sandbox);
	const char *name;
	json_t *value;

	json_object_foreach (filter->metadata, name, value)
		if (!json_equal(value, json_object_get(json_object_get(record, "metadata"), name)))
			return false;
	return !filter->template || is_text_member(record, "templateID", filter->template) ||
	       is_text_member(record, "alias", filter->template);
}

json_t *list_entry(const struct list_filter *filter, struct hosted *sandbox,
		   const struct sandbox_info *info)
{
	if (!(info->state == SANDBOX_IS_PAUSED ? filter->paused : filter->running) ||
	    !passes(sandbox, (void *)filter))
		return NULL;

	json_t *entry = sandbox_json_detail(sandbox, info);

	json_object_set_new(entry, LIST_ORDER_MEMBER, json_count(sandbox->created_ns));
	return entry;
}

json_t *list_own_entry(const struct list_filter *filter, struct hosted *sandbox)
{
	struct sandbox_info info;
	struct err ignored;

	return hosted_describe(sandbox, &info, &ignored) ? NULL
							 : list_entry(filter, sandbox, &info);
}

void list_own(const struct list_filter *filter, struct list_page *page)
{
	SCOPED_HOSTED_LIST all = hosted_select(passes, (void *)filter);

	for (size_t i = 0; i < all.count && json_array_size(page->sandboxes) <= filter->limit;
	     i++) {
		json_t *entry = list_own_entry(
			filter, all.sandbox[filter->ascending ? i : all.count - 1 - i]);

		if (entry)
			json_array_append_new(page->sandboxes, entry);
	}
}

void list_set_token(struct list_page *page, uint64_t created_ns, const char *id)
{
	snprintf(page->token, sizeof(page->token), "%" PRIu64 "-%s", created_ns, id);
}

static int reply_page(const struct list_filter *filter, struct list_page *page)
{
	json_t *entry;
	size_t index;

	if (json_array_size(page->sandboxes) > filter->limit) {
		entry = json_array_get(page->sandboxes, filter->limit - 1);
		list_set_token(page, count_member(entry, LIST_ORDER_MEMBER, 0),
			       text_member(entry, "sandboxID") ?: "");
	}
	while (json_array_size(page->sandboxes) > filter->limit)
		json_array_remove(page->sandboxes, json_array_size(page->sandboxes) - 1);
	json_array_foreach (page->sandboxes, index, entry)
		json_object_del(entry, LIST_ORDER_MEMBER);

	int rc = reply_json(filter->exchange, 200, json_incref(page->sandboxes));

	if (page->token[0])
		reply_header(filter->exchange, "X-Next-Token", page->token);
	return rc;
}

static int list(struct exchange *exchange, bool is_share)
{
	json_auto_t *metadata = json_object();
	struct list_filter filter = {exchange, is_v2(exchange), .limit = MAX_PAGE,
				     .metadata = metadata};
	struct err err;
	int rc = exchange_each_query(exchange, read_parameter, &filter);

	if (rc)
		return rc;
	if (!filter.running && !filter.paused) {
		filter.running = true;
		filter.paused = filter.is_paged;
	}
	filter.limit = filter.is_paged ? min_u64(filter.limit, MAX_PAGE) : UINT64_MAX;

	struct list_page page = {json_array(), ""};

	if (is_share || !exchange->server->bucket)
		list_own(&filter, &page);
	else if (list_fleet(&filter, &page, &err))
		rc = refuse(exchange, 503, "%s", err.text);
	if (!rc)
		rc = is_share ? reply_json(exchange, 200, json_incref(page.sandboxes))
			      : reply_page(&filter, &page);
	json_decref(page.sandboxes);
	return rc;
}

int sandbox_list_handler(struct exchange *exchange)
{
	return list(exchange, false);
}

int sandbox_list_share_handler(struct exchange *exchange)
{
	return list(exchange, true);
}
