/* E2B's routes for the life of a sandbox. */
#include <inttypes.h>

#include "tools/serve/fleet/fleet.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/router.h"
#include "tools/serve/sandbox_json.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/shape.h"

#define MAX_FORKS 100

int read_timeout(struct exchange *exchange, json_t *body, uint64_t fallback, uint64_t *seconds)
{
	uint64_t most = exchange->tenant->quota[QUOTA_TIMEOUT] / 1000;

	*seconds = count_member(body, "timeout", min_u64(fallback, most));
	if (*seconds > most)
		return refuse(exchange, 400,
			      "this key's timeouts may be at most %" PRIu64 " seconds", most);
	return 0;
}

int sandbox_refuse(struct exchange *exchange, int rc, const struct err *err)
{
	struct sandbox_info info;
	struct err gone;

	if (hosted_describe(exchange->sandbox, &info, &gone) == -ENOENT)
		return refuse(exchange, 404, "%s", gone.text);
	return refuse(exchange, rc == -EHOSTDOWN ? 409 : status_of_errno(rc), "%s", err->text);
}

static int finish(struct exchange *exchange, int rc, const struct err *err)
{
	return rc ? sandbox_refuse(exchange, rc, err) : reply_empty(exchange, 204);
}

static int get_info(struct exchange *exchange)
{
	struct sandbox_info info;
	struct err err;
	int rc = hosted_describe(exchange->sandbox, &info, &err);

	return rc ? refuse_err(exchange, rc, &err)
		  : reply_json(exchange, 200, sandbox_json_detail(exchange->sandbox, &info));
}

static int kill_sandbox(struct exchange *exchange)
{
	struct sandbox_info info;
	struct err err;
	int rc = hosted_describe(exchange->sandbox, &info, &err);

	return finish(exchange, rc == -ENOENT ? rc : lifecycle_kill(exchange->sandbox, &err), &err);
}

static int connect_to(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"timeout", MEMBER_COUNT, false}, {"memory", MEMBER_ONLY_TRUE, false}, {0}};
	json_t *body = shaped_body(exchange, shape);
	uint64_t seconds;
	struct err err;

	if (!body || read_timeout(exchange, body, DEFAULT_TIMEOUT_S, &seconds))
		return -ECANCELED;

	int resumed = lifecycle_resume(exchange->sandbox, seconds, &err);
	int rc =
		resumed ? resumed
			: lifecycle_set_timeout(exchange->sandbox, seconds, TIMEOUT_LENGTHEN, &err);

	/* Its time ran out between the two. */
	if (rc == -EHOSTDOWN)
		rc = resumed = lifecycle_resume(exchange->sandbox, seconds, &err);
	return rc < 0 ? sandbox_refuse(exchange, rc, &err)
		      : reply_json(exchange, resumed ? 201 : 200, sandbox_json(exchange->sandbox));
}

static int set_timeout(struct exchange *exchange)
{
	static const struct member shape[] = {{"timeout", MEMBER_COUNT, true}, {0}};
	json_t *body = shaped_body(exchange, shape);
	uint64_t seconds;
	struct err err;

	if (!body || read_timeout(exchange, body, 0, &seconds))
		return -ECANCELED;
	return finish(exchange,
		      lifecycle_set_timeout(exchange->sandbox, seconds, TIMEOUT_REPLACE, &err),
		      &err);
}

static int refresh(struct exchange *exchange)
{
	static const struct member shape[] = {{"duration", MEMBER_COUNT, false}, {0}};
	json_t *body = shaped_body(exchange, shape);
	uint64_t seconds = min_u64(count_member(body, "duration", OLD_DEFAULT_TIMEOUT_S),
				   exchange->tenant->quota[QUOTA_TIMEOUT] / 1000);
	struct err err;

	if (!body)
		return -ECANCELED;
	return finish(exchange,
		      lifecycle_set_timeout(exchange->sandbox, seconds, TIMEOUT_LENGTHEN, &err),
		      &err);
}

static int set_retention(struct exchange *exchange)
{
	static const struct member shape[] = {{"pausedRetentionSeconds", MEMBER_LONG_TIME, false},
					      {0}};
	json_t *body = shaped_body(exchange, shape);
	uint64_t seconds = count_member(body, "pausedRetentionSeconds", 0);
	struct err err;

	if (!body)
		return -ECANCELED;
	return finish(exchange, lifecycle_set_retention(exchange->sandbox, seconds, &err), &err);
}

static int pause_sandbox(struct exchange *exchange)
{
	static const struct member shape[] = {{"memory", MEMBER_ONLY_TRUE, false},
					      {"requireHealthyGuest", MEMBER_UNSUPPORTED, false},
					      {0}};
	struct err err;

	if (!shaped_body(exchange, shape))
		return -ECANCELED;

	struct err later;
	int rc = lifecycle_pause(exchange->sandbox, &err);

	/* A pause that is repeated finishes a push that failed. */
	if ((!rc || rc == -EEXIST) && fleet_hibernate(exchange->sandbox, 1, &later))
		return refuse(exchange, 503, "%s", later.text);
	return finish(exchange, rc, &err);
}

static void note_child(void *results, struct hosted *child, const struct err *failure)
{
	/* It may name the host's files. */
	if (!child)
		err_report(failure);
	json_array_append_new(
		results,
		child ? json_pack("{s:o}", "sandbox", sandbox_json(child))
		      : json_pack("{s:{s:i, s:s}}", "error", "code", 500, "message",
				  "the fork did not start (the server's log has the cause)"));
}

static int fork_sandbox(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"timeout", MEMBER_COUNT, false}, {"count", MEMBER_COUNT, false}, {0}};
	json_t *body = shaped_body(exchange, shape);
	uint64_t count = count_member(body, "count", 1), seconds;
	struct err err = {"vmm did not start it"};

	if (!body || read_timeout(exchange, body, DEFAULT_TIMEOUT_S, &seconds))
		return -ECANCELED;
	if (!count || count > MAX_FORKS)
		return refuse(exchange, 400, "'count' is from 1 to %d", MAX_FORKS);

	json_auto_t *results = json_array();
	int rc = lifecycle_fork(exchange->sandbox, count, seconds, note_child, results, &err);

	return rc ? sandbox_refuse(exchange, rc, &err)
		  : reply_json(exchange, 201, json_incref(results));
}

const struct route sandbox_routes[] = {
	{"POST", "/v2/sandboxes", .handle = sandbox_create_handler},
	{"POST", "/sandboxes", .handle = sandbox_create_handler},
	{"GET", "/v2/sandboxes", .handle = sandbox_list_handler},
	{"GET", "/sandboxes", .handle = sandbox_list_handler},
	{"GET", "/sandboxes/{}", .handle = get_info, .begin = hosted_find_named},
	{"DELETE", "/sandboxes/{}", .handle = kill_sandbox, .begin = hosted_find_named},
	{"POST", "/v2/sandboxes/{}/connect", .handle = connect_to, .begin = hosted_find_named},
	{"POST", "/sandboxes/{}/connect", .handle = connect_to, .begin = hosted_find_named},
	{"POST", "/sandboxes/{}/timeout", .handle = set_timeout, .begin = hosted_find_named},
	{"POST", "/sandboxes/{}/resume", .handle = connect_to, .begin = hosted_find_named},
	{"POST", "/sandboxes/{}/refreshes", .handle = refresh, .begin = hosted_find_named},
	{"PUT", "/sandboxes/{}/paused-retention", .handle = set_retention,
	 .begin = hosted_find_named},
	{"POST", "/sandboxes/{}/pause", .handle = pause_sandbox, .begin = hosted_find_named},
	{"POST", "/sandboxes/{}/fork", .handle = fork_sandbox, .begin = hosted_find_named},
	{0},
};
