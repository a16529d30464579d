/* GET /sandboxes. A page's token is TIME-ID, of its last sandbox, which may be gone by the next. */
#include <inttypes.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/serve/sandbox_json.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

#define MAX_PAGE 100

struct filter {
	struct exchange *exchange;
	bool running, paused, ascending;
	uint64_t after_ns, limit, token_ns;
	const char *template, *token_id;
	json_t *metadata;
};

static int read_states(struct filter *filter, const char *text)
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
static int read_metadata(struct filter *filter, const char *text)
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

static int read_token(struct filter *filter, const char *text)
{
	char *dash;

	filter->token_ns = strtoull(text, &dash, 10);
	filter->token_id = dash + 1;
	return *dash == '-' ? 0 : -EINVAL;
}

static int read_parameter(void *context, const char *name, const char *value)
{
	struct filter *filter = context;
	int rc = 0;

	/* The old route has no pages, so it lists only the running, which are few. */
	if (!strcmp(name, "state") && is_v2(filter->exchange))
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

static bool follows_token(const struct hosted *sandbox, const struct filter *filter)
{
	int order = sandbox->created_ns == filter->token_ns  ? strcmp(sandbox->id, filter->token_id)
		    : sandbox->created_ns > filter->token_ns ? 1
							     : -1;

	return filter->ascending ? order > 0 : order < 0;
}

static bool passes(const struct hosted *sandbox, void *context)
{
	const struct filter *filter = context;

	if (sandbox->tenant != filter->exchange->tenant || sandbox->created_ns < filter->after_ns ||
	    (filter->token_id && !follows_token(sandbox, filter)))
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

int sandbox_list_handler(struct exchange *exchange)
{
	json_auto_t *metadata = json_object();
	struct filter filter = {exchange, .limit = MAX_PAGE, .metadata = metadata};
	int rc = exchange_each_query(exchange, read_parameter, &filter);

	if (rc)
		return rc;
	if (!filter.running && !filter.paused) {
		filter.running = true;
		filter.paused = is_v2(exchange);
	}
	filter.limit = is_v2(exchange) ? min_u64(filter.limit, MAX_PAGE) : UINT64_MAX;

	SCOPED_HOSTED_LIST all = hosted_select(passes, &filter);
	json_t *page = json_array();
	char token[24 + SANDBOX_ID_BYTES] = "";
	bool has_more = false;

	for (size_t i = 0; i < all.count && !has_more; i++) {
		struct hosted *sandbox = all.sandbox[filter.ascending ? i : all.count - 1 - i];
		struct sandbox_info info;
		struct err ignored;

		if (hosted_describe(sandbox, &info, &ignored) ||
		    !(info.state == SANDBOX_IS_PAUSED ? filter.paused : filter.running) ||
		    (has_more = json_array_size(page) == filter.limit))
			continue;
		json_array_append_new(page, sandbox_json_detail(sandbox, &info));
		snprintf(token, sizeof(token), "%" PRIu64 "-%s", sandbox->created_ns, sandbox->id);
	}
	rc = reply_json(exchange, 200, page);
	if (has_more)
		reply_header(exchange, "X-Next-Token", token);
	return rc;
}
