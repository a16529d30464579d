#include "vmm/client/net_launch.h"

#include "vmm/base/fd.h"
#include "vmm/client/gateway.h"
#include "vmm/client/grants.h"
#include "vmm/client/ports.h"
#include "vmm/client/tap.h"

void net_launch_free(struct launch_network *network)
{
	buf_free(&network->settings);
	buf_free(&network->pins);
	secrets_erase(&network->grants);
	fd_close(&network->gateway);
	fd_close(&network->tap);
	while (network->ports.count)
		fd_close(&network->ports.port[--network->ports.count].listener);
}

static int prepare(const struct store *store, enum missing_secret missing,
		   struct launch_network *network, struct err *err)
{
	struct slice settings = buf_slice(&network->settings);
	const char *tap = settings_text(settings, SETTING_TAP);

	if (network->settings.failed)
		return err_sys(err, ENOMEM, "cannot read the network's settings");
	if (tap)
		return (network->tap = tap_open_existing(tap, err)) < 0 ? network->tap : 0;
	if (!net_settings_need_gateway(settings))
		return 0;

	/* A change may be what mends a program that has gone. Till then, its silence means no. */
	int rc = network->awaited_change ? 0 : gateway_check_ask(settings, err);

	if (!rc)
		rc = grants_resolve(store, settings, missing, &network->grants, err);
	return rc ? rc : gateway_check_host(err);
}

int net_launch_new(const struct store *store, struct slice settings, struct launch_network *network,
		   struct err *err)
{
	int rc = net_settings_check(settings, err);

	if (rc)
		return rc;
	if (settings_have(settings, SETTING_PORT))
		return err_set(err, EINVAL, "a port is published once its sandbox runs");
	buf_append(&network->settings, settings.data, settings.len);
	return prepare(store, MISSING_SECRET_FAILS, network, err);
}

void net_launch_add_pins(const struct store *store, const char *id, struct launch_network *network)
{
	/* Without them, the guest merely has to look its names up again. */
	ignore_failure(file_read(store->dir, sandbox_file(id, SANDBOX_PINS).text, &network->pins,
				 PINS_MAX_BYTES));
}

static void listen_again(struct launch_network *network)
{
	struct published_ports *ports = &network->ports;
	struct slice rest = buf_slice(&network->settings);
	struct err err;

	for (struct port_pair pair; settings_next_port(&rest, &pair);) {
		int listener = port_listen(&pair.host, &err);

		if (listener >= 0) {
			ports->port[ports->count++] = (struct published_port){listener, pair};
			continue;
		}
		err_format_prefix(&err, "warning: port %u of the guest is not published",
				  pair.guest);
		err_report(&err);
	}
}

int net_launch_resume(const struct store *store, const struct sandbox_record *record,
		      struct launch_network *network, struct err *err)
{
	int rc = settings_read(store, record, &network->settings, err);

	if (rc || (rc = prepare(store, MISSING_SECRET_WARNS, network, err)))
		return rc;
	net_launch_add_pins(store, record->id, network);
	listen_again(network);
	return 0;
}

int net_launch_fork(const struct store *store, const struct sandbox_record *parent,
		    struct launch_network *network, struct err *err)
{
	SCOPED_BUF settings = {0};
	int rc = settings_read(store, parent, &settings, err);

	if (rc || !settings.len)
		return rc;
	if (settings_have(buf_slice(&settings), SETTING_TAP))
		return err_set(err, ENOTSUP,
			       "a sandbox with --tap cannot be forked, since a tap serves only one "
			       "(take a snapshot, and start each copy from it with its own --tap)");
	settings_drop_ports(buf_slice(&settings), 0, &network->settings);
	return prepare(store, MISSING_SECRET_WARNS, network, err);
}
