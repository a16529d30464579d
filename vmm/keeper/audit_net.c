/* Lookups and connections. They have files of their own, so they push no other event out. */
#include "vmm/keeper/audit.h"
#include "vmm/protocol/describe.h"

#define EVENTS_PER_SECOND 2000

static void count_drops(struct audit *audit, uint64_t count)
{
	audit->network.unreported_drops += count;
	audit->counters->value[COUNTER_AUDIT_DROPPED] += count;
}

static int write_event(struct audit *audit, const char *event, json_t *details)
{
	struct trail *trail = &audit->network.trail;
	uint64_t discarded = trail_rotate_if_full(trail);

	audit->counters->value[COUNTER_AUDIT_DROPPED] += discarded;
	if (discarded && audit_write(trail, "rotated",
				     json_pack("{s:o, s:b}", "discarded_events",
					       json_count(discarded), "network", true)))
		count_drops(audit, 1);
	return audit_write(trail, event, details);
}

uint64_t audit_network_drops_due(const struct audit *audit)
{
	return audit->network.unreported_drops ? audit->network.window_ends : 0;
}

void audit_network_report_drops(struct audit *audit)
{
	struct network_audit *network = &audit->network;

	if (network->unreported_drops &&
	    !write_event(audit, "dropped",
			 json_pack("{s:o, s:b}", "events", json_count(network->unreported_drops),
				   "network", true)))
		network->unreported_drops = 0;
	network->window_ends = monotonic_ns() + NS_PER_S;
	network->events = 0;
}

/* Whether there is room for one more in this second. If not, it is counted. */
static bool admit(struct audit *audit, uint64_t count)
{
	struct network_audit *network = &audit->network;

	if (!network->trail.store)
		return false;
	if (monotonic_ns() >= network->window_ends)
		audit_network_report_drops(audit);
	if (++network->events <= EVENTS_PER_SECOND)
		return true;
	count_drops(audit, count);
	return false;
}

void audit_network(struct audit *audit, const char *event, json_t *details)
{
	if (!admit(audit, 1))
		json_decref(details);
	else if (write_event(audit, event, details))
		count_drops(audit, 1);
}

static json_t *describe_lookup(const struct net_event *event)
{
	json_t *addresses = json_array();

	for (size_t i = 0; i < event->address_count; i++)
		json_array_append_new(addresses,
				      json_string(address_format(&event->addresses[i]).text));
	return json_pack("{s:o, s:s, s:o}", "name", json_text_or_null(event->name.text), "type",
			 dns_type_format(event->record_type).text, "addresses", addresses);
}

static json_t *describe_connection(const struct net_event *event)
{
	return json_pack("{s:s, s:o, s:s, s:o, s:o, s:o, s:o}", "protocol",
			 describe_protocol(event->protocol), "host",
			 json_text_or_null(event->name.text), "address",
			 address_format(&event->to.address).text, "port",
			 json_count_or_null(event->to.port), "bytes_out",
			 json_count(event->bytes_out), "bytes_in", json_count(event->bytes_in),
			 "secrets_used", json_count(event->secrets_used));
}

void audit_net_event(struct audit *audit, const struct net_event *event)
{
	static const char *const names[] = {[NET_LOOKUP] = "lookup",
					    [NET_CONNECTION] = "connection",
					    [NET_STILL_OPEN] = "connection_open"};
	static const char *const verdicts[] = {[NET_ALLOWED] = "allowed",
					       [NET_DENIED] = "denied",
					       [NET_FAILED] = "failed",
					       [NET_LIMITED] = "limited"};
	/* Its sender may have made the number up. */
	uint64_t count = event->kind == NET_DROPPED ? min_u64(event->count, UINT32_MAX) : 1;

	if (!admit(audit, count))
		return;
	if (event->kind == NET_DROPPED) {
		count_drops(audit, count);
		return;
	}

	json_t *details =
		event->kind == NET_LOOKUP ? describe_lookup(event) : describe_connection(event);

	json_object_update_new(details, json_pack("{s:s, s:o, s:o, s:o}", "verdict",
						  verdicts[event->verdict], "rule",
						  json_text_or_null(event->rule), "reason",
						  json_text_or_null(event->reason), "duration_us",
						  json_count(event->duration_us)));
	if (write_event(audit, names[event->kind], details))
		count_drops(audit, 1);
}
