/* A network through its sandbox's life: the start, wake-ups, rollbacks and the end. */
#include <fcntl.h>

#include "guest/protocol.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/jail/jail.h"
#include "vmm/keeper/state.h"

/* Leaves the CPU to the first command. */
#define GATEWAY_DELAY_NS (100 * NS_PER_MS)
#define CHANGE_ARRIVES_MS 2000

void network_adopt_authority(struct network *network, struct slice grants)
{
	const char *certificate = settings_text(grants, GRANT_CERTIFICATE);
	const char *key = settings_text(grants, GRANT_KEY);

	if (!certificate || !key)
		return;
	secrets_erase(&network->authority);
	put_str(&network->authority, GRANT_CERTIFICATE, certificate);
	put_str(&network->authority, GRANT_KEY, key);
}

void network_adopt(struct keeper *keeper)
{
	struct launch_network *given = keeper->launch->network;
	struct network *network = &keeper->network;

	*network = NO_NETWORK;
	if (!given)
		return;
	network->settings = given->settings;
	network->grants = given->grants;
	network->gateway.channel = given->gateway;
	network->ports = given->ports;
	network->awaits_change = given->awaited_change;
	if (given->awaited_change)
		secrets_erase(given->awaited_change);
	network_adopt_authority(network, buf_slice(&network->grants));
	secrets_erase_variables(buf_slice(&network->settings));
	pins_decode(&network->pins, buf_slice(&given->pins));
	buf_free(&given->pins);
}

int network_store(struct keeper *keeper, struct err *err)
{
	const struct buf *settings = &keeper->network.settings;

	if (!keeper->record->policy.networked)
		return 0;

	SCOPED_FD fd = openat(keeper->folder, SANDBOX_NETWORK,
			      O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int rc = fd < 0 ? -errno : fd_write_all(fd, settings->data, settings->len);

	return rc ? err_sys(err, rc, "cannot write the sandbox's network settings") : 0;
}

static enum agent_network mode_of(const struct network *network)
{
	if (settings_have(buf_slice(&network->settings), SETTING_TAP))
		return NETWORK_TAP;
	return network->gateway.channel >= 0 ? NETWORK_GATEWAY : NETWORK_NONE;
}

void network_put_for_monitor(const struct keeper *keeper, struct buf *start)
{
	if (mode_of(&keeper->network) != NETWORK_NONE)
		put_u64(start, MONITOR_NET_HOLDS, 1);
}

/* Closes `tap`. */
static int plug(struct keeper *keeper, int *tap, struct err *err)
{
	struct frame_fds fds = {1, {fd_take(tap)}};
	int rc = keeper_send(keeper, MONITOR_PLUG, &(struct buf){0}, &fds, err);

	frame_fds_close(&fds);
	return rc;
}

int network_begin(struct keeper *keeper, struct err *err)
{
	struct network *network = &keeper->network;
	enum agent_network mode = mode_of(network);

	if (mode == NETWORK_TAP)
		return plug(keeper, &keeper->launch->network->tap, err);
	if (mode == NETWORK_NONE)
		return 0;
	if (network->awaits_change) {
		network->configure_due = deadline_after_ms(CHANGE_ARRIVES_MS);
		return 0;
	}
	/* Nothing has shown that this host can make the namespace that a gateway needs. */
	if (keeper->record->policy.waived & JAIL_NAMESPACES) {
		network_wake_gateway(keeper);
		return 1;
	}
	return 0;
}

void network_put_for_agent(const struct keeper *keeper, struct buf *wake)
{
	const struct network *network = &keeper->network;
	struct slice rest = buf_slice(&network->settings);

	put_u64(wake, TAG_NETWORK, mode_of(network));
	if (settings_have(rest, SETTING_SECRET))
		put_str(wake, TAG_CERTIFICATE,
			settings_text(buf_slice(&network->authority), GRANT_CERTIFICATE));
	for (struct slice secret; field_next_tagged(&rest, SETTING_SECRET, &secret);) {
		const char *name = settings_text(secret, SECRET_NAME);

		if (secret_is_header(secret))
			continue;

		size_t begun = put_begin(wake, TAG_SHARED_ENV);

		buf_printf(wake, "%s=" PLACEHOLDER_PREFIX "%s" PLACEHOLDER_SUFFIX, name, name);
		buf_append(wake, "", 1);
		put_end(wake, begun);
	}
}

static bool is_dormant(const struct gateway *gateway)
{
	return gateway->channel >= 0 && !gateway->plugged && !gateway->reply_due;
}

void network_note_ready(struct keeper *keeper)
{
	struct network *network = &keeper->network;

	if (network->awaits_change)
		network->configure_due = deadline_after_ms(CHANGE_ARRIVES_MS);
	else if (is_dormant(&network->gateway) && !network->configure_due)
		network->configure_due = monotonic_ns() + GATEWAY_DELAY_NS;
}

/* It may come in the middle of a checkpoint, so the loop does the work. */
void network_note_wanted(struct keeper *keeper)
{
	if (!keeper->network.awaits_change)
		keeper->network.configure_due = monotonic_ns();
}

void network_wake_gateway(struct keeper *keeper)
{
	struct network *network = &keeper->network;

	network->configure_due = 0;
	network->awaits_change = false;
	if (is_dormant(&network->gateway))
		gateway_configure(keeper, buf_slice(&network->settings), (struct slice){0});
}

void network_configured(struct keeper *keeper, int rc, struct err *err)
{
	struct network *network = &keeper->network;

	if (!rc && !network->gateway.plugged) {
		network->gateway.plugged = true;
		secrets_erase(&network->grants);
		rc = plug(keeper, &network->gateway.tap, err);
	}
	if (network->change.active)
		change_finish(keeper, rc, err);
	else if (rc)
		keeper_end(keeper, FATE_STOPPED, err_wrap(err, rc, "cannot set up the network"),
			   err);
	if (keeper->stage == STAGE_BOOTING && network->gateway.plugged)
		keeper_begin_wake(keeper, WAKE_WHOLE);
}

void network_note_event(struct keeper *keeper, const struct net_event *event)
{
	audit_net_event(&keeper->audit, event);
	refusals_note(&keeper->network.refusals, event);
}

void network_rolled_back(struct keeper *keeper)
{
	gateway_reset(keeper);
	ports_cut(keeper);
}

void network_finish(struct keeper *keeper)
{
	struct network *network = &keeper->network;

	while (network->ports.count)
		fd_close(&network->ports.port[--network->ports.count].listener);
	ports_cut(keeper);
	fd_close(&network->change.spare_gateway);
	secrets_erase(&network->grants);
	gateway_finish(keeper);
	secrets_erase(&network->authority);
	buf_free(&network->change.settings);
	buf_free(&network->settings);
	pins_free(&network->pins);
}
