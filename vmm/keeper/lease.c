/*
 * Obeying the host's lease. The keeper's loop may be waiting for a lock, a disk or the monitor when
 * that runs out, so a thread of its own halts the guest. The loop then pauses it to disk.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "snapshot/host_lease.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

#define WATCHER_STACK_BYTES (256 * KIB)
#define PAUSE_RETRY_MS 10000

/* Any thread. It waits for nothing, and cannot be undone. */
static void halt(struct keeper *keeper)
{
	keeper->lease.has_lapsed = true;
	pidfd_send_signal(keeper->lease.monitor, MONITOR_HALT_SIGNAL, NULL, 0);
	gateway_dismiss(&keeper->network.gateway);
}

static void *watch(void *argument)
{
	struct keeper *keeper = argument;

	/* This clock runs on through a suspend, so a host that wakes too late finds it over. */
	for (uint64_t until; (until = host_lease_read(keeper->store)) > clock_ns(CLOCK_BOOTTIME);)
		clock_nanosleep(
			CLOCK_BOOTTIME, TIMER_ABSTIME,
			&(struct timespec){(time_t)(until / NS_PER_S), (long)(until % NS_PER_S)},
			NULL);
	halt(keeper);
	fd_close(&keeper->lease.alarm[1]);
	return NULL;
}

int lease_begin_watch(struct keeper *keeper, struct err *err)
{
	struct lease *lease = &keeper->lease;
	pthread_attr_t attributes;
	pthread_t thread;

	lease->monitor = keeper->monitor.handle;
	if (pipe2(lease->alarm, O_CLOEXEC))
		return err_sys(err, errno, "cannot watch the host's lease");
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, WATCHER_STACK_BYTES);
	pthread_attr_setguardsize(&attributes, 0); /* the jail allows no mprotect */

	int rc = pthread_create(&thread, &attributes, watch, keeper);

	pthread_attr_destroy(&attributes);
	if (!rc)
		return 0;
	fd_close(&lease->alarm[0]);
	fd_close(&lease->alarm[1]);
	return err_sys(err, rc, "cannot watch the host's lease");
}

int lease_check(struct keeper *keeper, struct err *err)
{
	if (!keeper->record->policy.leased)
		return 0;
	if (!keeper->lease.has_lapsed && !host_lease_check(keeper->store, err))
		return 0;
	if (keeper->lease.alarm[0] >= 0)
		halt(keeper);
	return host_lease_missing(err);
}

bool lease_has_lapsed(struct keeper *keeper)
{
	struct err ignored;

	return lease_check(keeper, &ignored);
}

int serve_bind(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	struct sandbox_record bound = *keeper->record;

	(void)in;
	if (!bound.policy.leased) {
		bound.policy.leased = true;

		int rc = sandbox_record_update(keeper->store, &bound, err);

		if (rc)
			return rc;
		keeper->record->policy.leased = true;
		audit_event(&keeper->audit, "bind", NULL);
		if ((rc = lease_begin_watch(keeper, err))) {
			halt(keeper);
			return rc;
		}
	}
	link_reply(link, &(struct buf){0}, LINK_CLOSING);
	return 0;
}

/* No hold outlives the keeper, and half of an atomic command must not. */
static void undo_atomic_commands(struct keeper *keeper, int code, const struct err *reason)
{
	for (size_t i = 0; i < keeper->link_count; i++) {
		struct link *link = keeper->link[i];

		if (link->hold != HOLD_UNDO)
			continue;
		keeper_release_hold(keeper, link);
		if (link->state != LINK_DONE)
			link_fail(link, code, reason->text);
	}
}

/* Those that wait for a guest that will never answer. */
static void turn_clients_away(struct keeper *keeper, int code, const struct err *reason)
{
	for (size_t i = 0; i < keeper->link_count; i++) {
		struct link *link = keeper->link[i];

		if (link->state <= LINK_WAITING || link->state >= LINK_CLOSING)
			continue;
		if (link->guest < 0 || link->state == LINK_FRAMES)
			link_fail(link, code, reason->text);
		else
			link_reset(link);
	}
}

static void put_off_pause(struct keeper *keeper, int rc, struct err *err)
{
	err_format_prefix(err, "this host's lease ran out, and the guest is halted");
	if (!keeper->lease.pause_due)
		audit_event(&keeper->audit, "halt",
			    json_pack("{s:o}", "reason", json_text_or_null(err->text)));
	turn_clients_away(keeper, rc, err);
	keeper->lease.pause_due = deadline_after_ms(PAUSE_RETRY_MS);
}

void lease_pause(struct keeper *keeper)
{
	struct err reason, err;
	int code = host_lease_missing(&reason);

	fd_close(&keeper->lease.alarm[0]);
	/* One that is starting has nothing to lose, and one that has an owner cannot be paused. */
	if (keeper->starter >= 0 || keeper->owner >= 0) {
		keeper_end(keeper, FATE_STOPPED, code, &reason);
		return;
	}
	err_format(&reason, 0, "the sandbox was paused, because this host's lease ran out");
	keeper->record->expires_ns = 0; /* it waits for its server, however long that takes */
	undo_atomic_commands(keeper, code, &reason);
	if (keeper->stage == STAGE_ENDING)
		return;
	keeper->stage = STAGE_READY; /* a wake-up that is under way will never end */

	int rc = keeper_pause(keeper, &err);

	if (!rc) {
		keeper->end_code = code;
		keeper->end_reason = reason;
	} else if (keeper->stage != STAGE_ENDING) {
		put_off_pause(keeper, rc, &err);
	}
}
