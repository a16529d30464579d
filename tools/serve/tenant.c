#include "tools/serve/tenant.h"

#include <inttypes.h>
#include <nettle/memops.h>
#include <stdlib.h>
#include <strings.h>

#include "tools/serve/keys.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

#define BEARER "Bearer "

static struct {
	pthread_mutex_t lock;
	struct tenant *first;
	struct buf keys; /* struct key_line */
} tenants = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct tenant *find_or_add(const char *name)
{
	struct tenant *tenant = tenants.first;

	while (tenant && strcmp(tenant->name, name) != 0)
		tenant = tenant->next;
	if (tenant || !tenant_name_is_valid(name) || !(tenant = calloc(1, sizeof(*tenant))))
		return tenant;
	text_copy(tenant->name, sizeof(tenant->name), name);
	tenant->next = tenants.first;
	return tenants.first = tenant;
}

struct tenant *tenant_named(const char *name)
{
	SCOPED_LOCK(&tenants.lock);

	return name ? find_or_add(name) : NULL;
}

const struct tenant *tenant_first(void)
{
	SCOPED_LOCK(&tenants.lock);

	return tenants.first;
}

static void apply_keys(struct tenant *tenant)
{
	const struct key_line *line = (const struct key_line *)tenants.keys.data, *last = NULL;

	for (size_t i = 0; i < tenants.keys.len / sizeof(*line); i++)
		if (!strcmp(line[i].name, tenant->name))
			last = &line[i];
	for (int quota = 0; last && quota < QUOTA_COUNT; quota++)
		tenant->quota[quota] = last->quota[quota];
	tenant->is_operator = last && last->is_operator;
	tenant->has_key = last;
}

int tenants_load(const char *path, struct err *err)
{
	SCOPED_BUF lines = {0};
	int rc = keys_read(path, &lines, err);
	const struct key_line *line = (const struct key_line *)lines.data;

	if (rc)
		return rc;

	SCOPED_LOCK(&tenants.lock);
	struct buf old = tenants.keys;

	for (size_t i = 0; i < lines.len / sizeof(*line); i++)
		if (!find_or_add(line[i].name))
			return err_sys(err, ENOMEM, "cannot read %s", path);
	tenants.keys = lines;
	lines = old;
	for (struct tenant *tenant = tenants.first; tenant; tenant = tenant->next)
		apply_keys(tenant);
	return 0;
}

/* In a time that does not depend on how much of a key is right. */
static struct tenant *holder_of(const char *key)
{
	SCOPED_LOCK(&tenants.lock);
	const struct key_line *line = (const struct key_line *)tenants.keys.data;
	char padded[KEY_BYTES] = {0};

	if (!key || text_copy(padded, sizeof(padded), key))
		return NULL;
	for (size_t i = 0; i < tenants.keys.len / sizeof(*line); i++)
		if (memeql_sec(line[i].key, padded, KEY_BYTES))
			return find_or_add(line[i].name);
	return NULL;
}

bool tenant_is_key(const char *text)
{
	return holder_of(text);
}

const char *tenant_shown_key(struct exchange *exchange)
{
	const char *key = exchange_header(exchange, "X-API-Key");
	const char *authorization = exchange_header(exchange, "Authorization");

	if (!key && authorization && !strncasecmp(authorization, BEARER, strlen(BEARER)))
		key = authorization + strlen(BEARER);
	return key;
}

int tenant_authorize(struct exchange *exchange)
{
	const char *key = tenant_shown_key(exchange);
	struct tenant *tenant = holder_of(key);

	if (tenant)
		return tenant_enter(exchange, tenant);
	return refuse(exchange, 401, "%s (vmm serve --print-env prints one)",
		      key ? "the API key is not valid" : "X-API-Key is missing");
}

int tenant_enter(struct exchange *exchange, struct tenant *tenant)
{
	uint64_t most = tenant->quota[QUOTA_REQUESTS];

	if (exchange->tenant)
		return 0;
	if (!tenant->has_key)
		return refuse(exchange, 401, "the key that made this sandbox has been withdrawn");
	exchange->tenant = tenant;
	if (++tenant->open_requests <= most)
		return 0;
	return refuse(exchange, 429, "this key may have %" PRIu64 " requests open at once", most);
}

void tenant_leave(struct tenant *tenant)
{
	tenant->open_requests--;
}
