#include "vmm/client/network.h"

#include "vmm/base/fd.h"
#include "vmm/client/gateway.h"
#include "vmm/client/grants.h"

int sandbox_read_network(struct sandbox *sandbox, struct buf *settings, struct err *err)
{
	struct sandbox_info info;
	int rc = sandbox_describe(sandbox, &info, err);

	return rc ? rc : settings_read(&sandbox->client->store, &info.record, settings, err);
}

static int send_change(struct sandbox *sandbox, const struct net_change *change, struct buf *grants,
		       int gateway, struct err *err)
{
	struct buf request = {0};

	sandbox->coming_change = grants;

	SCOPED_FD connection = sandbox_dial(sandbox, err);

	sandbox->coming_change = NULL;
	if (connection < 0)
		return connection;
	put_u64(&request, CONTROL_DROPPED, change->dropped);
	put_bytes(&request, CONTROL_SETTINGS, change->added.data, change->added.len);
	put_bytes(&request, CONTROL_GRANTS, grants->data, grants->len);

	int rc = control_call_passing(connection, CONTROL_NETWORK, &request, gateway, err);

	secrets_erase(&request);
	return rc;
}

/*
 * The keeper applies the change to the settings as they are when it arrives. Those that are read
 * here only serve to refuse it early, and to tell whether a gateway could be needed.
 */
static int foresee(struct sandbox *sandbox, const struct net_change *change,
		   struct sandbox_info *info, struct buf *old_and_new, struct err *err)
{
	SCOPED_BUF changed = {0};
	int rc = sandbox_describe(sandbox, info, err);

	if (rc || (rc = settings_read(&sandbox->client->store, &info->record, old_and_new, err)) ||
	    (rc = settings_apply(buf_slice(old_and_new), change, &changed, err)))
		return rc;
	buf_append(old_and_new, change->added.data, change->added.len);
	return gateway_check_ask(change->added, err);
}

int sandbox_change_network(struct sandbox *sandbox, const struct net_change *change,
			   struct err *err)
{
	const struct store *store = &sandbox->client->store;
	SCOPED_BUF old_and_new = {0};
	SCOPED_FD gateway = -1;
	struct sandbox_info info;
	struct buf grants = {0};
	int rc = foresee(sandbox, change, &info, &old_and_new, err);

	if (!rc)
		rc = grants_resolve(store, change->added, MISSING_SECRET_FAILS, &grants, err);
	if (!rc && net_settings_need_gateway(change->added))
		rc = gateway_check_host(err);
	/* The keeper may have one already. This one then ends unused. */
	if (!rc && net_settings_need_gateway(buf_slice(&old_and_new))) {
		struct gateway_start start = {store, &info.record, buf_slice(&old_and_new),
					      &grants};

		rc = (gateway = gateway_fork(&start, NULL, err)) < 0 ? gateway : 0;
	}
	if (!rc)
		rc = send_change(sandbox, change, &grants, gateway, err);
	secrets_erase(&grants);
	return rc;
}
