/* Our own routes, for what E2B lacks. */
#include "tools/serve/extensions.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/printout.h"
#include "tools/serve/query.h"
#include "tools/serve/router.h"
#include "tools/serve/sandboxes.h"
#include "tools/serve/shape.h"
#include "tools/serve/source.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/client/checkpoint.h"

#define DIFF_MS (10 * 60 * 1000ULL)

__asm__(".pushsection .rodata\n"
	"openapi_text: .incbin \"tools/serve/openapi.json\"\n"
	".byte 0\n"
	".popsection");
extern const char openapi_text[] __attribute__((visibility("hidden")));

int extension_wake(struct exchange *exchange)
{
	struct hosted *sandbox = exchange->sandbox;
	struct err err;

	if (!sandbox->is_paused || !hosted_wakes_on_traffic(sandbox))
		return 0;

	SCOPED_FD connection = hosted_dial(sandbox, &err);

	return connection < 0 ? sandbox_refuse(exchange, connection, &err) : 0;
}

static int roll_back(struct exchange *exchange)
{
	static const struct member shape[] = {{"snapshot", MEMBER_TEXT, true}, {0}};
	struct sandbox handle = hosted_handle(exchange->sandbox);
	json_t *body = shaped_body(exchange, shape);
	const char *name = text_member(body, "snapshot");
	SCOPED_SOURCE snapshot = {0};
	struct err err;

	if (!body || source_find_snapshot(exchange, name, &snapshot) || extension_wake(exchange))
		return -ECANCELED;

	int rc = sandbox_rollback(&handle, snapshot.from, &err);

	/* The keeper's words for this are those of the command line. */
	if (rc == -EINVAL)
		return refuse(exchange, 409,
			      "snapshot '%.200s' is of another template or size than this sandbox "
			      "(create a sandbox from it)",
			      name);
	return rc ? sandbox_refuse(exchange, rc, &err) : reply_empty(exchange, 204);
}

static int diff(struct exchange *exchange)
{
	const char *name = exchange_query(exchange, "snapshot");
	SCOPED_SOURCE snapshot = {0};
	SCOPED_WORDS arguments = {0};
	struct err err;

	if (query_check(exchange, (struct query_parameter[]){{"snapshot", NULL}, {0}}))
		return -ECANCELED;
	if (!name)
		return refuse(exchange, 400, "the parameter 'snapshot' is missing");
	if (source_find_snapshot(exchange, name, &snapshot) || extension_wake(exchange))
		return -ECANCELED;

	/* vmm starts a copy of the snapshot to list its files, and ends that before it prints. */
	SCOPED_RESERVATION room = {.count = 1, .memory = snapshot.memory, .is_resume = true};
	int rc = capacity_reserve(exchange->server, exchange->tenant, &room, &err);

	words_add(&arguments, "diff");
	words_add(&arguments, "--json");
	words_add(&arguments, "--no-resume");
	words_add(&arguments, "%s", exchange->sandbox->id);
	words_add(&arguments, "%s", snapshot.from);
	if (!rc)
		rc = printout_start(exchange, &arguments, deadline_after_ms(DIFF_MS), &err);
	if (rc == -EIO && hosted_paused_manifest(exchange->sandbox))
		rc = -EHOSTDOWN;
	return rc ? sandbox_refuse(exchange, rc, &err)
		  : printout_reply(exchange, "application/json", NULL);
}

static int describe_routes(struct exchange *exchange)
{
	return reply_bytes(exchange, 200, "application/json", slice_of_str(openapi_text));
}

const struct route extension_routes[] = {
	{"POST", "/vmm/v1/sandboxes/{}/exec", .handle = exec_handler, .begin = hosted_find_named},
	{"POST", "/vmm/v1/sandboxes/{}/rollback", .handle = roll_back, .begin = hosted_find_named},
	{"GET", "/vmm/v1/sandboxes/{}/diff", .handle = diff, .begin = hosted_find_named},
	{"GET", "/vmm/v1/sandboxes/{}/limits", .handle = get_limits_handler,
	 .begin = hosted_find_named},
	{"PATCH", "/vmm/v1/sandboxes/{}/limits", .handle = change_limits_handler,
	 .begin = hosted_find_named},
	{"GET", "/vmm/v1/sandboxes/{}/audit", .handle = audit_handler},
	{"GET", "/vmm/v1/pools", .handle = list_pools_handler, .begin = pools_begin},
	{"PUT", "/vmm/v1/pools/{}", .handle = set_pool_handler, .begin = pools_begin},
	{"DELETE", "/vmm/v1/pools/{}", .handle = remove_pool_handler, .begin = pools_begin},
	{"GET", "/vmm/v1/openapi.json", .handle = describe_routes},
	{0},
};
