/* A sandbox's audit trail, less what is only the operator's business. */
#include <unistd.h>

#include "snapshot/trail.h"
#include "tools/serve/ended.h"
#include "tools/serve/extensions.h"
#include "tools/serve/printout.h"
#include "tools/serve/query.h"
#include "tools/serve/reply.h"
#include "tools/serve/shape.h"
#include "vmm/base/deadline.h"

#define FIRST_LINE_MS 60000

static bool mentions(struct slice line, const char *text)
{
	return memmem(line.data, line.len, text, strlen(text));
}

static void censor(const struct server *server, struct slice line, struct buf *out)
{
	static const char *const settings[] = {"deny", "ask",  "dns", "ca_certificates",
					       "tap",  "ports"};
	static const char *const explanations[] = {"reason", "error"};
	const char *store = server->client.store.path;

	if (!mentions(line, "\"network\":{") && !mentions(line, store)) {
		buf_append(out, line.data, line.len);
		return;
	}

	json_t *event = json_loadb((const char *)line.data, line.len, JSON_ALLOW_NUL, NULL);
	json_t *network = json_object_get(event, "network"), *secret;
	size_t index;

	if (!event)
		return;
	for (size_t i = 0; i < ARRAY_LEN(settings); i++)
		json_object_del(network, settings[i]);
	json_array_foreach (json_object_get(network, "secrets"), index, secret) {
		json_object_del(secret, "env");
		json_object_del(secret, "file");
	}
	for (size_t i = 0; i < ARRAY_LEN(explanations); i++) {
		const char *text = text_member(event, explanations[i]);

		if (text && strstr(text, store))
			json_object_set_new(event, explanations[i],
					    json_string("a file of the host's failed"));
	}
	append_json(out, event);
	buf_append(out, "\n", 1);
}

int audit_handler(struct exchange *exchange)
{
	const char *id = exchange->parameter[0], *follow = exchange_query(exchange, "follow");
	const struct store *store = &exchange->server->client.store;
	SCOPED_WORDS arguments = {0};
	struct err err;

	/* In this order, since one that ends is noted before it leaves the table. */
	if (hosted_find_named(exchange) && !ended_was_owned_by(id, exchange->tenant))
		return -ECANCELED;
	if (query_check(exchange, (struct query_parameter[]){{"follow", NULL}, {0}}))
		return -ECANCELED;
	if (follow && strcmp(follow, "true") != 0 && strcmp(follow, "false") != 0)
		return refuse(exchange, 400, "the parameter 'follow' must be true or false");
	if (!exchange->sandbox &&
	    faccessat(store->dir, trail_path(id, TRAIL_MAIN, false).text, F_OK, 0))
		return refuse(exchange, 404, "the trail of sandbox %s is no longer kept", id);
	words_add(&arguments, "audit");
	if (follow && !strcmp(follow, "true"))
		words_add(&arguments, "--follow");
	words_add(&arguments, "%s", id);

	int rc = printout_start(exchange, &arguments, deadline_after_ms(FIRST_LINE_MS), &err);

	return rc ? refuse_err(exchange, rc, &err)
		  : printout_reply(exchange, "application/x-ndjson", censor);
}
