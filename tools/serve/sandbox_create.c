/* POST /sandboxes. */
#include <inttypes.h>
#include <nettle/sha2.h>
#include <search.h>
#include <stdio.h>

#include "tools/serve/base64.h"
#include "tools/serve/egress.h"
#include "tools/serve/fleet/retries.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/sandbox_json.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/shape.h"
#include "tools/serve/source.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"
#include "vmm/client/start.h"

#define MAX_IDEMPOTENCY_CHARS 255
/* Each command's request must hold them too. */
#define MAX_VARIABLES_BYTES (256 * KIB)
#define MAX_METADATA_BYTES (64 * KIB)

static const struct member shape[] = {
	{"templateID", MEMBER_TEXT, true},
	{"timeout", MEMBER_COUNT, false},
	{"cpuCount", MEMBER_COUNT, false},
	{"memoryMB", MEMBER_COUNT, false},
	{"metadata", MEMBER_TEXT_MAP, false},
	{"envVars", MEMBER_VARIABLES, false},
	{"allow_internet_access", MEMBER_FLAG, false},
	{"network", MEMBER_OBJECT, false},
	{"autoPause", MEMBER_FLAG, false},
	{"autoPauseMemory", MEMBER_ONLY_TRUE, false},
	{"autoResume", MEMBER_OBJECT, false},
	{"pausedRetentionSeconds", MEMBER_LONG_TIME, false},
	{"secure", MEMBER_FLAG, false}, /* it always is, which no client minds */
	{"volumeMounts", MEMBER_UNSUPPORTED, false},
	{"iam", MEMBER_UNSUPPORTED, false},
	{0},
};

static int check_size(struct exchange *exchange, json_t *body, const char *name, size_t most)
{
	json_t *value = json_object_get(body, name);

	if (value && json_dumpb(value, NULL, 0, JSON_COMPACT) > most)
		return refuse(exchange, 413, "'%s' may take at most %s", name,
			      format_size(most).text);
	return 0;
}

int choose_machine(struct exchange *exchange, json_t *body, struct source *source,
		   struct word_list *options)
{
	const struct server *server = exchange->server;
	uint64_t cpus = count_member(body, "cpuCount", source->cpus);
	uint64_t memory = count_member(body, "memoryMB", source->memory / MIB) * MIB;
	struct err err;

	if (source->is_snapshot && (cpus != source->cpus || memory != source->memory))
		return refuse(exchange, 400,
			      "a snapshot's size is fixed (leave out cpuCount and memoryMB)");
	if ((cpus != source->cpus && cpus > server->max_cpus) ||
	    (memory != source->memory && memory > server->max_memory))
		return refuse(exchange, 400, "a sandbox may have at most %" PRIu64 " vCPUs and %s",
			      server->max_cpus, format_size(server->max_memory).text);
	source->cpus = cpus ? cpus : server->cpus ? server->cpus : DEFAULT_CPUS;
	source->memory = memory ? memory : server->memory ? server->memory : DEFAULT_MEMORY;
	if (check_shape(source->cpus, source->memory, DEFAULT_DISK, &err))
		return refuse(exchange, 400, "%s", err.text);
	words_add_texts(options, &server->waivers);
	if (source->is_snapshot)
		return 0;
	words_add(options, "--cpus=%" PRIu64, source->cpus);
	words_add(options, "--mem=%" PRIu64, source->memory);
	if (source->disk || server->disk)
		words_add(options, "--disk=%" PRIu64, source->disk ? source->disk : server->disk);
	return 0;
}

static int start(struct exchange *exchange, json_t *record, struct source *source)
{
	SCOPED_WORDS options = {0};
	SCOPED_RESERVATION room = {.count = 1};
	json_t *variables = json_object_get(record, "envVars");
	struct err err;
	int rc = choose_machine(exchange, record, source, &options);

	if (rc)
		return rc;
	words_add_texts(&options, &exchange->server->limits);
	room.memory = source->memory;
	json_object_set_new(record, "tenant", json_string(exchange->tenant->name));
	json_object_set_new(record, "templateID", json_string(source->template_id));
	if (source->alias[0])
		json_object_set_new(record, "alias", json_string(source->alias));
	if (source->variables && variables)
		json_object_update_missing(variables, source->variables);
	else if (source->variables)
		json_object_set(record, "envVars", source->variables);
	/* Again, or they could grow with each snapshot until the record had no room to change. */
	if (source->variables && check_size(exchange, record, "envVars", MAX_VARIABLES_BYTES))
		return -ECANCELED;
	if ((rc = capacity_reserve(exchange->server, exchange->tenant, &room, &err)) ||
	    (rc = lifecycle_create(exchange->server, &room, record, &options, source->from,
				   &exchange->sandbox, &err)))
		return refuse_err(exchange, rc, &err);
	return reply_json(exchange, 201, sandbox_json(exchange->sandbox));
}

static int create(struct exchange *exchange, json_t *body)
{
	struct source source;
	int rc = source_find(exchange, text_member(body, "templateID"), &source);

	if (rc)
		return rc;
	rc = start(exchange, body, &source);
	source_release(&source);
	return rc;
}

/* The creates with an Idempotency-Key that are under way. Once done, one is in its record. */
static struct {
	pthread_mutex_t lock;
	void *root;
} pending = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int compare_texts(const void *a, const void *b)
{
	return strcmp(a, b);
}

static bool set_pending(const char *name, bool is_pending)
{
	SCOPED_LOCK(&pending.lock);

	if (!is_pending)
		return tdelete(name, &pending.root, compare_texts);

	const char **found = tsearch(name, &pending.root, compare_texts);

	return found && *found == name;
}

static bool has_idempotency_key(const struct hosted *sandbox, void *name)
{
	json_auto_t *record = hosted_record((struct hosted *)sandbox);
	const char *key = text_member(json_object_get(record, "idempotency"), "key");

	return key && !strcmp(key, name);
}

static json_t *digest_of(struct slice bytes)
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct sha256_ctx hash;

	sha256_init(&hash);
	sha256_update(&hash, bytes.len, bytes.data);
	sha256_digest(&hash, sizeof(digest), digest);
	return base64_json((struct slice){digest, sizeof(digest)});
}

static int refuse_as_pending(struct exchange *exchange)
{
	refusal_format(exchange, 409, "a request with this Idempotency-Key is under way");
	reply_header(exchange, "Should-Retry", "true");
	reply_header(exchange, "Retry-After", "1");
	return -ECANCELED;
}

static int repeat(struct exchange *exchange, const json_t *mark, struct hosted *earlier)
{
	json_auto_t *record = hosted_record(earlier);

	if (!json_equal(mark, json_object_get(record, "idempotency")))
		return refuse(exchange, 409, "this Idempotency-Key was used for another request");
	return reply_json(exchange, 201, sandbox_json(earlier));
}

static int create_or_repeat(struct exchange *exchange, json_t *body, char *name)
{
	json_auto_t *mark = json_pack("{s:s, s:o}", "key", name, "request",
				      digest_of(buf_slice(&exchange->body)));
	SCOPED_HOSTED_LIST earlier = hosted_select(has_idempotency_key, name);
	struct server *server = exchange->server;
	struct err err;

	if (earlier.count)
		return repeat(exchange, mark, earlier.sandbox[0]);
	if (json_object_set(body, "idempotency", mark))
		return -ENOMEM;

	int rc = server->bucket ? retry_claim(server, name, &exchange->sandbox, &err) : 0;

	if (rc)
		return rc == -EINPROGRESS ? refuse_as_pending(exchange)
					  : refuse(exchange, 503, "%s", err.text);
	if (exchange->sandbox)
		return repeat(exchange, mark, exchange->sandbox);
	if ((rc = create(exchange, body)) && server->bucket && !exchange->sandbox)
		retry_release(name);
	return rc;
}

static int create_once(struct exchange *exchange, json_t *body, const char *key)
{
	size_t len = strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789-");
	char name[TENANT_NAME_BYTES + 1 + MAX_IDEMPOTENCY_CHARS];

	if (!len || key[len] || len > MAX_IDEMPOTENCY_CHARS)
		return refuse(exchange, 400, "Idempotency-Key has 1 to %d of a-z, 0-9 and -",
			      MAX_IDEMPOTENCY_CHARS);
	snprintf(name, sizeof(name), "%s/%s", exchange->tenant->name, key);
	if (!set_pending(name, true))
		return refuse_as_pending(exchange);

	int rc = create_or_repeat(exchange, body, name);

	set_pending(name, false);
	return rc;
}

int sandbox_create_handler(struct exchange *exchange)
{
	static const struct member auto_resume[] = {{"enabled", MEMBER_FLAG, true}, {0}};
	const char *key = exchange_header(exchange, "Idempotency-Key");
	json_t *body = shaped_body(exchange, shape);
	uint64_t seconds;

	if (!body || shape_check(exchange, json_object_get(body, "autoResume"), auto_resume) ||
	    check_size(exchange, body, "envVars", MAX_VARIABLES_BYTES) ||
	    check_size(exchange, body, "metadata", MAX_METADATA_BYTES) ||
	    read_timeout(exchange, body,
			 is_v2(exchange) ? DEFAULT_TIMEOUT_S : OLD_DEFAULT_TIMEOUT_S, &seconds) ||
	    egress_check(exchange, body))
		return -ECANCELED;
	json_object_set_new(body, "timeout", json_count(seconds));
	return key ? create_once(exchange, body, key) : create(exchange, body);
}
