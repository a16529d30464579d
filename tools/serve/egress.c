#include "tools/serve/egress.h"

#include "tools/serve/egress_headers.h"
#include "tools/serve/egress_rules.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"
#include "vmm/client/net_options.h"

#define MAX_NETWORK_BYTES (256 * KIB)
#define MAX_MASK_BYTES 255

/* What each option of vmm's is to be given. */
struct plan {
	struct word_list allow, deny, headers, ca_files;
	const char *dns;
};

static void plan_free(struct plan *plan)
{
	words_free(&plan->allow);
	words_free(&plan->deny);
	words_free(&plan->headers);
	words_free(&plan->ca_files);
}

#define SCOPED_PLAN __attribute__((cleanup(plan_free))) struct plan

static void complete_plan(const struct server *server, struct plan *plan)
{
	/* With nothing to narrow, it is spared a network altogether. */
	if (!plan->allow.count && !plan->headers.count) {
		words_free(&plan->deny);
		return;
	}
	words_add_texts(&plan->deny, &server->deny);
	plan->dns = server->dns;
	if (plan->headers.count)
		words_add_texts(&plan->ca_files, &server->ca_files);
}

static int make_plan(const struct server *server, json_t *record, struct plan *plan,
		     struct err *err)
{
	int rc = egress_rules(server, record, &plan->allow, &plan->deny, err);

	egress_headers_specs(record, &plan->headers);
	complete_plan(server, plan);
	return rc;
}

/* The first if `word` is NULL, and NULL after the last. */
static const char *next_word(const struct word_list *words, const char *word)
{
	const char *first = (const char *)words->text.data;
	size_t at = word ? (size_t)(word - first) + strlen(word) + 1 : 0;

	return at < words->text.len ? first + at : NULL;
}

static void add_options(struct word_list *options, const char *name, const struct word_list *values)
{
	for (const char *value = NULL; (value = next_word(values, value));)
		words_add(options, "--%s=%s", name, value);
	options->text.failed |= values->text.failed;
}

static void add_plan(struct word_list *options, const struct plan *plan)
{
	add_options(options, "allow", &plan->allow);
	add_options(options, "deny", &plan->deny);
	add_options(options, "header", &plan->headers);
	add_options(options, "ca", &plan->ca_files);
	if (plan->dns)
		words_add(options, "--dns=%s", plan->dns);
}

int egress_words(const struct server *server, json_t *record, struct word_list *options,
		 struct word_list *env, struct err *err)
{
	SCOPED_PLAN plan = {0};
	int rc = make_plan(server, record, &plan, err);

	add_plan(options, &plan);
	egress_secrets(record, env);
	return rc;
}

void egress_build_words(const struct server *server, struct word_list *options)
{
	SCOPED_PLAN plan = {0};

	words_add_texts(&plan.allow, &server->allow);
	words_add_texts(&plan.allow, &server->ceiling);
	complete_plan(server, &plan);
	add_plan(options, &plan);
}

/* Ends with NULL, and is held by `storage`. */
static const char *const *array_of(const struct word_list *words, struct buf *storage)
{
	const char *word = NULL;

	do {
		word = next_word(words, word);
		buf_append(storage, &word, sizeof(word));
	} while (word);
	storage->failed |= words->text.failed;
	return storage->failed ? NULL : (const char *const *)storage->data;
}

int egress_settings(const struct server *server, json_t *record, struct buf *settings,
		    struct err *err)
{
	SCOPED_PLAN plan = {0};
	SCOPED_BUF allow = {0};
	SCOPED_BUF deny = {0};
	SCOPED_BUF headers = {0};
	SCOPED_BUF ca_files = {0};
	int rc = make_plan(server, record, &plan, err);
	const struct net_options options = {.allow = array_of(&plan.allow, &allow),
					    .deny = array_of(&plan.deny, &deny),
					    .headers = array_of(&plan.headers, &headers),
					    .ca_files = array_of(&plan.ca_files, &ca_files),
					    .dns = plan.dns};

	settings->failed |= allow.failed || deny.failed || headers.failed || ca_files.failed;
	return rc ? rc : net_options_read(&options, settings, err);
}

int egress_init(struct server *server, struct err *err)
{
	const struct net_options options = {.allow = server->allow.text,
					    .deny = server->deny.text,
					    .ca_files = server->ca_files.text,
					    .dns = server->dns};
	SCOPED_BUF settings = {0};
	int rc = net_options_read(&options, &settings, err);

	return rc ? rc : egress_rules_init(server, err);
}

static bool is_host_mask(const char *text)
{
	size_t len = 0;

	while (text[len] > ' ' && text[len] <= '~')
		len++;
	return len && len <= MAX_MASK_BYTES && !text[len];
}

int egress_check(struct exchange *exchange, json_t *request)
{
	static const struct member shape[] = {
		{"allowOut", MEMBER_TEXT_LIST, false},
		{"denyOut", MEMBER_TEXT_LIST, false},
		{"rules", MEMBER_OBJECT, false},
		{"allowPublicTraffic", MEMBER_FLAG, false},
		{"maskRequestHost", MEMBER_TEXT, false},
		{"exposeLocalhostPorts", MEMBER_ONLY_TRUE, false},
		{"httpsPorts", MEMBER_UNSUPPORTED, false},
		{0},
	};
	json_t *network = json_object_get(request, "network");
	SCOPED_PLAN plan = {0};
	struct err err;

	if (!network)
		return 0;
	if (json_dumpb(network, NULL, 0, JSON_COMPACT) > MAX_NETWORK_BYTES)
		return refuse(exchange, 413, "'network' may take at most %s",
			      format_size(MAX_NETWORK_BYTES).text);
	if (shape_check(exchange, network, shape) || egress_headers_take(exchange, request))
		return -ECANCELED;

	const char *mask = text_member(network, "maskRequestHost");

	if (mask && !is_host_mask(mask))
		return refuse(exchange, 400,
			      "'maskRequestHost' has 1 to %d visible ASCII characters",
			      MAX_MASK_BYTES);

	int rc = make_plan(exchange->server, request, &plan, &err);

	return rc ? refuse(exchange, rc == -EACCES ? 403 : 400, "%s", err.text) : 0;
}
