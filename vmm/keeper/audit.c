#include "vmm/keeper/audit.h"

#define GUEST_EVENTS_PER_WINDOW 20
/* Past its share of a file, a guest's events are only counted, so it cannot push others out. */
#define GUEST_SHARE_BYTES (TRAIL_FILE_BYTES / 4)
#define SLOW_WINDOW_NS (3600 * NS_PER_S)

static void begin_window(struct audit *audit)
{
	bool spent = audit->guest_bytes >= GUEST_SHARE_BYTES;

	audit->window_ends = monotonic_ns() + (spent ? SLOW_WINDOW_NS : NS_PER_S);
	audit->guest_events = 0;
}

static int write_members(struct trail *trail, const char *event, const struct buf *members)
{
	SCOPED_BUF line = {0};

	member_raw(&line, NULL, "{");
	member_time(&line, "time", clock_ns(CLOCK_REALTIME));
	member_text_or_null(&line, "sandbox", trail->id);
	member_text_or_null(&line, "event", event);
	buf_append(&line, ",", members->len != 0);
	buf_append(&line, members->data, members->len);
	buf_append(&line, "}\n", 2);
	return members->failed || line.failed ? -ENOMEM : trail_append(trail, buf_slice(&line));
}

int audit_write(struct trail *trail, const char *event, json_t *details)
{
	SCOPED_BUF members = {0};

	members_take(&members, details);
	return write_members(trail, event, &members);
}

static void count_drop(struct audit *audit)
{
	if (!audit->unreported_drops++ && audit->window_ends < monotonic_ns())
		begin_window(audit);
	audit->counters->value[COUNTER_AUDIT_DROPPED]++;
}

uint64_t audit_drops_due(const struct audit *audit)
{
	return audit->unreported_drops ? audit->window_ends : 0;
}

void audit_report_drops(struct audit *audit)
{
	if (audit->enabled && audit->unreported_drops &&
	    !audit_write(&audit->trail, "dropped",
			 json_pack("{s:o}", "events", json_count(audit->unreported_drops))))
		audit->unreported_drops = 0;
	begin_window(audit);
}

void audit_members(struct audit *audit, const char *event, const struct buf *members)
{
	if (!audit->enabled)
		return;

	uint64_t discarded = trail_rotate_if_full(&audit->trail);

	if (!audit->trail.size)
		audit->guest_bytes = 0;
	if (discarded) {
		audit->counters->value[COUNTER_AUDIT_DROPPED] += discarded;
		if (audit_write(&audit->trail, "rotated",
				json_pack("{s:o}", "discarded_events", json_count(discarded))))
			count_drop(audit);
	}
	if (write_members(&audit->trail, event, members))
		count_drop(audit);
}

void audit_event(struct audit *audit, const char *event, json_t *details)
{
	SCOPED_BUF members = {0};

	members_take(&members, details);
	audit_members(audit, event, &members);
}

void audit_guest_event(struct audit *audit, const char *event, json_t *details)
{
	if (audit->enabled && monotonic_ns() >= audit->window_ends)
		audit_report_drops(audit);
	if (!audit->enabled || ++audit->guest_events <= GUEST_EVENTS_PER_WINDOW) {
		uint64_t before = audit->trail.size;

		audit_event(audit, event, details);
		audit->guest_bytes += audit->trail.size - min_u64(before, audit->trail.size);
		return;
	}
	json_decref(details);
	count_drop(audit);
}

void audit_overrun(struct audit *audit, enum counter limit, uint64_t count, json_t *details)
{
	if (!count) {
		json_decref(details);
		return;
	}

	json_t *event =
		json_pack("{s:s, s:o}", "limit", overrun_name(limit), "count", json_count(count));

	audit->counters->value[limit] +=
		min_u64(count, UINT32_MAX); /* a guest may have made it up */
	if (details) {
		json_object_update_new(event, details);
		audit_event(audit, "overrun", event);
	} else {
		audit_guest_event(audit, "overrun", event);
	}
}
