/* Published ports: listeners that a client has bound, whose connections the agent takes on. */
#include <fcntl.h>
#include <sys/socket.h>

#include "guest/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

static json_t *describe(const char *action, struct port_pair pair)
{
	return json_pack("{s:s, s:o, s:i}", "action", action, "host_port",
			 json_count_or_null(pair.host), "guest_port", pair.guest);
}

static void log_connection(void *audit, struct link *link, const struct frame *last)
{
	json_t *event = describe("connection", link->dial.ports);

	(void)last;
	json_object_update_new(
		event, json_pack("{s:b, s:o, s:o, s:o}", "accepted", link->dial.accepted,
				 "bytes_in", json_count(link->tally.bytes_in), "bytes_out",
				 json_count(link->tally.bytes_out), "duration_us",
				 json_count((monotonic_ns() - link->dial.began_ns) / 1000)));
	audit_network(audit, "port", event);
}

static int dial(struct keeper *keeper, struct link *link, struct port_pair pair, struct err *err)
{
	SCOPED_FD agent = keeper_dial_guest(keeper, AGENT_PORT, false, err);
	SCOPED_BUF request = {0};

	if (agent < 0)
		return agent;
	put_u64(&request, TAG_PORT, pair.guest);

	/* The socket is new, so it has room. One that has closed is reported when it is read. */
	int rc = frame_send(agent, AGENT_DIAL, buf_slice(&request), monotonic_ns());

	if (rc && rc != -EPIPE)
		return err_sys(err, rc, "cannot reach the guest's agent");
	link->dial = (struct dial){.ports = pair, .began_ns = monotonic_ns()};
	link->is_activity = true;
	link->on_result = log_connection;
	link->context = &keeper->audit;
	link_connect(link, fd_take(&agent), LINK_OPENING);
	return 0;
}

static uint16_t get_port(struct fields *in, uint16_t tag)
{
	uint16_t port = (uint16_t)get_u64_max(in, tag, UINT16_MAX);

	in->bad |= !port;
	return port;
}

static int bad_port(struct err *err)
{
	return err_set(err, EINVAL, "the request needs a port from 1 to 65535");
}

int serve_dial(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	struct port_pair pair = {.guest = get_port(in, CONTROL_PORT)};

	return in->bad ? bad_port(err) : dial(keeper, link, pair, err);
}

static void stop_listening_on(struct keeper *keeper, uint16_t host)
{
	struct published_ports *ports = &keeper->network.ports;

	for (size_t i = 0; i < ports->count; i++) {
		if (ports->port[i].pair.host == host) {
			fd_close(&ports->port[i].listener);
			ports->port[i] = ports->port[--ports->count];
			return;
		}
	}
}

int serve_publish(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	struct port_pair pair = {get_port(in, CONTROL_HOST_PORT), get_port(in, CONTROL_PORT)};
	struct network *network = &keeper->network;
	SCOPED_BUF settings = {0};

	if (in->bad)
		return bad_port(err);
	if (link->passed < 0 || !(fcntl(link->passed, F_GETFL) & O_NONBLOCK))
		return err_set(err, EBADF, "a non-blocking listener must come with the request");
	if (!change_may_begin(keeper, link))
		return 0;
	/* It may be in the settings already, if it was taken when the sandbox resumed. */
	settings_drop_ports(buf_slice(&network->settings), pair.host, &settings);
	settings_put_port(&settings, pair);

	int rc = change_at_once(keeper, &settings, err); /* which bounds their number */

	if (rc)
		return rc;
	stop_listening_on(keeper, pair.host);
	network->ports.port[network->ports.count++] =
		(struct published_port){fd_take(&link->passed), pair};
	audit_event(&keeper->audit, "port", describe("publish", pair));
	link_reply(link, &(struct buf){0}, LINK_CLOSING);
	return 0;
}

/* A `host` of 0 stands for all. */
static void cut_connections(struct keeper *keeper, uint16_t host)
{
	for (size_t i = 0; i < keeper->link_count; i++) {
		struct link *link = keeper->link[i];

		if (link->dial.ports.host && (!host || link->dial.ports.host == host) &&
		    link->state != LINK_DONE)
			link_reset(link);
	}
}

int serve_unpublish(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	struct slice rest = buf_slice(&keeper->network.settings);
	uint16_t host = get_port(in, CONTROL_HOST_PORT);
	struct port_pair pair = {0};
	SCOPED_BUF settings = {0};

	if (in->bad)
		return bad_port(err);
	while (pair.host != host)
		if (!settings_next_port(&rest, &pair))
			return err_set(err, ENOENT,
				       "the sandbox has published nothing on port %u (vmm port %s "
				       "lists its ports)",
				       host, keeper->record->id);
	if (!change_may_begin(keeper, link))
		return 0;
	settings_drop_ports(buf_slice(&keeper->network.settings), host, &settings);

	int rc = change_at_once(keeper, &settings, err);

	if (rc)
		return rc;
	stop_listening_on(keeper, host);
	cut_connections(keeper, host);
	audit_event(&keeper->audit, "port", describe("unpublish", pair));
	link_reply(link, &(struct buf){0}, LINK_CLOSING);
	return 0;
}

/* Half the links at most, so that its owner can always reach the sandbox. The rest wait. */
static bool may_accept(const struct keeper *keeper)
{
	return keeper->stage == STAGE_READY && keeper->link_count < MAX_LINKS / 2;
}

size_t ports_watch(const struct keeper *keeper, struct pollfd *watch)
{
	const struct published_ports *ports = &keeper->network.ports;
	size_t count = may_accept(keeper) ? ports->count : 0;

	for (size_t i = 0; i < count; i++)
		watch[i] = (struct pollfd){ports->port[i].listener, POLLIN, 0};
	return count;
}

static void accept_on(struct keeper *keeper, struct published_port *port)
{
	int client = accept4(port->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct err ignored; /* a reset is all that TCP can say */

	/* What is no listener would be ready for ever. */
	if (client < 0 && (errno == EINVAL || errno == ENOTSOCK || errno == EOPNOTSUPP))
		fd_close(&port->listener);

	struct link *link = client < 0 ? NULL : keeper_add_link(keeper, client);

	if (link && dial(keeper, link, port->pair, &ignored))
		link_reset(link);
}

void ports_service(struct keeper *keeper, const struct pollfd *watch, size_t count)
{
	for (size_t i = 0; i < count && may_accept(keeper); i++)
		if (watch[i].revents)
			accept_on(keeper, &keeper->network.ports.port[i]);
}

void ports_cut(struct keeper *keeper)
{
	cut_connections(keeper, 0);
}
