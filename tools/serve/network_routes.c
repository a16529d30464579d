/* E2B's route for replacing a sandbox's network rules. */
#include "tools/serve/egress.h"
#include "tools/serve/egress_change.h"
#include "tools/serve/lifecycle.h"
#include "tools/serve/router.h"
#include "tools/serve/shape.h"

static int put_network(struct exchange *exchange)
{
	static const struct member shape[] = {
		{"allowOut", MEMBER_TEXT_LIST, false},
		{"denyOut", MEMBER_TEXT_LIST, false},
		{"rules", MEMBER_OBJECT, false},
		{"allow_internet_access", MEMBER_FLAG, false},
		{0},
	};
	json_t *body = shaped_body(exchange, shape);
	struct sandbox_info info;
	struct err err, gone;

	if (!body)
		return -ECANCELED;

	json_auto_t *request = json_pack("{s:O, s:O*}", "network", body, "allow_internet_access",
					 json_object_get(body, "allow_internet_access"));

	if (!request)
		return refuse(exchange, 500, "out of memory");
	json_object_del(body, "allow_internet_access");
	if (egress_check(exchange, request))
		return -ECANCELED;

	int rc = lifecycle_continue(exchange->sandbox, &err)
			 ?: egress_replace(exchange->sandbox, request, &err);

	if (!rc)
		return reply_empty(exchange, 204);
	if (hosted_describe(exchange->sandbox, &info, &gone) == -ENOENT)
		return refuse(exchange, 404, "%s", gone.text);
	return refuse(exchange, rc == -EHOSTDOWN ? 409 : status_of_errno(rc), "%s", err.text);
}

const struct route network_routes[] = {
	{"PUT", "/sandboxes/{}/network", .handle = put_network, .begin = hosted_find_named},
	{0},
};
