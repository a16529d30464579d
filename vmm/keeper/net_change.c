/*
 * Changing the network's settings, one change at a time. The new file is written, the gateway
 * accepts it, the file takes its place, and only then is the guest told: it can delay no narrowing.
 */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

#define STAGED SANDBOX_NETWORK ".new"

/* From here on its record says that it has a file of settings, if only an empty one. */
static int become_networked(struct keeper *keeper, struct err *err)
{
	struct policy *policy = &keeper->record->policy;

	if (policy->networked)
		return 0;
	policy->networked = true;

	int rc = network_store(keeper, err);

	if (rc || (rc = sandbox_record_update(keeper->store, keeper->record, err)))
		policy->networked = false;
	return rc;
}

static int stage(struct keeper *keeper, const struct buf *settings, struct err *err)
{
	int rc = become_networked(keeper, err);

	if (rc)
		return rc;

	SCOPED_FD fd =
		openat(keeper->folder, STAGED, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	rc = fd < 0 ? -errno : fd_write_all(fd, settings->data, settings->len);
	if (!rc && fsync(fd))
		rc = -errno;
	return rc ? err_sys(err, rc, "cannot write the sandbox's network settings") : 0;
}

static int commit(struct keeper *keeper, struct buf *settings, struct err *err)
{
	if (renameat(keeper->folder, STAGED, keeper->folder, SANDBOX_NETWORK))
		return err_sys(err, errno, "cannot replace the sandbox's network settings");
	buf_free(&keeper->network.settings);
	keeper->network.settings = *settings;
	*settings = (struct buf){0};
	return 0;
}

int change_at_once(struct keeper *keeper, struct buf *settings, struct err *err)
{
	int rc = settings->failed ? err_sys(err, ENOMEM, "cannot change the network's settings")
				  : net_settings_check(buf_slice(settings), err);

	return rc || (rc = stage(keeper, settings, err)) ? rc : commit(keeper, settings, err);
}

bool change_may_begin(struct keeper *keeper, struct link *link)
{
	const struct network *network = &keeper->network;

	/* An agent that is too old would refuse every later wake-up. There is nothing to narrow
	 * yet. */
	if (!keeper->record->policy.networked && !network->agent_is_able) {
		link->awaits_probe = true;
		if (keeper->stage == STAGE_READY)
			keeper_begin_wake(keeper, WAKE_PROBE);
		return false;
	}
	return !network->gateway.reply_due;
}

void change_agent_answered(struct keeper *keeper, int rc, const struct err *err)
{
	keeper->network.agent_is_able = !rc;
	for (size_t i = 0; rc && i < keeper->link_count; i++)
		if (keeper->link[i]->state == LINK_WAITING && keeper->link[i]->awaits_probe)
			link_fail(keeper->link[i], rc, err->text);
}

void change_tell_agent(struct keeper *keeper)
{
	if (!keeper->network.agent_is_behind || keeper->stage != STAGE_READY)
		return;
	keeper->network.agent_is_behind = false;
	for (size_t i = 0; i < keeper->link_count; i++)
		if (keeper->link[i]->state == LINK_CHANGED)
			keeper->link[i]->state = LINK_DEFERRED;
	keeper_begin_wake(keeper, WAKE_NETWORK);
}

/* A gateway that refused its first settings has gone, and the old ones may need one. */
static void replace_gateway(struct keeper *keeper, int rc, struct err *err)
{
	struct network *network = &keeper->network;

	if (network->gateway.channel >= 0 ||
	    !net_settings_need_gateway(buf_slice(&network->settings)))
		return;
	gateway_adopt(&network->gateway, &network->change.spare_gateway);
	network->configure_due = monotonic_ns();
	if (network->gateway.channel < 0)
		keeper_end(keeper, FATE_STOPPED, rc, err);
}

void change_finish(struct keeper *keeper, int rc, struct err *err)
{
	struct network *network = &keeper->network;

	if (rc) {
		unlinkat(keeper->folder, STAGED, 0);
		replace_gateway(keeper, rc, err);
	} else if ((rc = commit(keeper, &network->change.settings, err))) {
		keeper_end(keeper, FATE_STOPPED, rc, err); /* the gateway and the file disagree */
	} else {
		network->agent_is_behind = true;
		audit_event(&keeper->audit, "net",
			    json_pack("{s:o}", "network",
				      describe_network(buf_slice(&network->settings),
						       AUDIT_NETWORK_BYTES)));
	}
	network->change.active = false;
	buf_free(&network->change.settings);
	fd_close(&network->change.spare_gateway);
	for (size_t i = 0; i < keeper->link_count; i++) {
		if (keeper->link[i]->state == LINK_CHANGING && rc)
			link_fail(keeper->link[i], rc, err->text);
		else if (keeper->link[i]->state == LINK_CHANGING)
			keeper->link[i]->state = LINK_CHANGED;
	}
}

static int prepare(struct keeper *keeper, const struct link *link, struct fields *in,
		   struct buf *settings, struct err *err)
{
	const struct network *network = &keeper->network;
	struct net_change change = {.dropped = get_u64_or(in, CONTROL_DROPPED, 0)};

	if (has_field(in, CONTROL_SETTINGS))
		change.added = get_bytes(in, CONTROL_SETTINGS);
	if (in->bad)
		return err_set(err, EINVAL, "the change is malformed");

	int rc = settings_apply(buf_slice(&network->settings), &change, settings, err);

	if (!rc && network->gateway.channel < 0 && link->passed < 0 &&
	    net_settings_need_gateway(buf_slice(settings)))
		return err_set(
			err, ENOTCONN,
			"these settings need a gateway, and none came with them (use vmm net)");
	return rc ? rc : stage(keeper, settings, err);
}

static void begin(struct keeper *keeper, struct link *link, struct slice grants)
{
	struct network *network = &keeper->network;
	struct slice settings = buf_slice(&network->change.settings);
	struct err err;

	network->change.active = true;
	network->awaits_change = false;
	link->state = LINK_CHANGING;
	network_adopt_authority(network, grants);
	secrets_erase_variables(settings);
	if (network->gateway.channel < 0 && net_settings_need_gateway(settings))
		gateway_adopt(&network->gateway, &link->passed);
	network->change.spare_gateway = fd_take(&link->passed);
	if (network->gateway.channel >= 0)
		gateway_configure(keeper, settings, grants);
	else
		change_finish(keeper, 0, &err);
}

int serve_network(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	struct buf *settings = &keeper->network.change.settings;
	struct slice grants = {0};

	if (!change_may_begin(keeper, link))
		return 0;
	if (has_field(in, CONTROL_GRANTS))
		grants = get_bytes(in, CONTROL_GRANTS);

	int rc = prepare(keeper, link, in, settings, err);

	if (rc)
		buf_free(settings);
	else
		begin(keeper, link, grants);
	if (grants.len)
		explicit_bzero((void *)grants.data, grants.len);
	return rc;
}
