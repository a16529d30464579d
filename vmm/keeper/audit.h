/* The audit trail: what the keeper saw, as JSON lines. docs/audit.md lists the events. */
#pragma once

#include "snapshot/trail.h"
#include "vmm/base/json.h"
#include "vmm/keeper/link.h"
#include "vmm/net/event.h"
#include "vmm/protocol/members.h"

/* Of the network's settings in one event. */
#define AUDIT_NETWORK_BYTES (24 * KIB)

struct network_audit {
	struct trail trail; /* with no store, nothing is logged */
	uint64_t window_ends, unreported_drops;
	unsigned events;
};

struct audit {
	struct trail trail;
	struct counters *counters;
	const struct buf *image_config; /* names the default user; may be NULL */
	bool enabled;                   /* not for the sandboxes that vmm starts for its own use */
	uint64_t unreported_drops;
	/* Events that a guest can cause at will are limited: in each window, and in each file. */
	uint64_t window_ends;
	unsigned guest_events;
	uint64_t guest_bytes;
	struct network_audit network;
};

/* Each takes `details`, an object whose members join the event's; it may be NULL. */
MUST_CHECK int audit_write(struct trail *trail, const char *event, json_t *details);
void audit_event(struct audit *audit, const char *event, json_t *details);
void audit_guest_event(struct audit *audit, const char *event, json_t *details);
/* One with `details` follows from a client's request, and so is never dropped. */
void audit_overrun(struct audit *audit, enum counter limit, uint64_t count, json_t *details);

/* As audit_event, and several times cheaper. */
void audit_members(struct audit *audit, const char *event, const struct buf *members);

/* When events that were dropped must be reported, on monotonic_ns; or 0. */
uint64_t audit_drops_due(const struct audit *audit);
void audit_report_drops(struct audit *audit);

/* For a request on its way to the agent. Its result is then logged when the link learns it. */
void audit_request(struct audit *audit, struct link *link);

/* audit_net.c: the same for what passes through the network. */
void audit_network(struct audit *audit, const char *event, json_t *details);
void audit_net_event(struct audit *audit, const struct net_event *event);
uint64_t audit_network_drops_due(const struct audit *audit);
void audit_network_report_drops(struct audit *audit);
