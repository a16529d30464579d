/* The audit trail: what the keeper saw, as JSON lines. docs/audit.md lists the events. */
#pragma once

#include "snapshot/trail.h"
#include "vmm/base/json.h"
#include "vmm/keeper/link.h"

struct audit {
	struct trail trail;
	struct counters *counters;
	bool enabled; /* not for the sandboxes that vmm starts for its own use */
	uint64_t unreported_drops;
	/* Events that a guest can cause at will are limited: in each window, and in each file. */
	uint64_t window_ends;
	unsigned guest_events;
	uint64_t guest_bytes;
};

/* Each takes `details`, an object whose members join the event's; it may be NULL. */
void audit_event(struct audit *audit, const char *event, json_t *details);
void audit_guest_event(struct audit *audit, const char *event, json_t *details);
/* One with `details` follows from a client's request, and so is never dropped. */
void audit_overrun(struct audit *audit, enum counter limit, uint64_t count, json_t *details);

/* When events that were dropped must be reported, on monotonic_ns; or 0. */
uint64_t audit_drops_due(const struct audit *audit);
void audit_report_drops(struct audit *audit);

/* For a request on its way to the agent. Its result is then logged when the link learns it. */
void audit_request(struct audit *audit, struct link *link);
