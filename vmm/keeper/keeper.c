/* The keeper's life: detaching, the loop, and the end. */
#include "vmm/keeper/keeper.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"
#include "vmm/keeper/state.h"

/* How long clients get to read their last output once the sandbox has ended. */
#define FAREWELL_MS 5000
#define OWNER_HEAD_START_US 500

enum watched {
	WATCH_MONITOR,
	WATCH_GATEWAY,
	WATCH_CONSOLE,
	WATCH_WAKE,
	WATCH_LISTENER,
	WATCH_SIGNALS,
	WATCH_OWNER,
	WATCH_STARTER,
	WATCH_REHEARSAL,
	WATCH_FLUSH,
	WATCH_COMPACTION,
	WATCH_LEASE, /* it only wakes the loop */
	WATCH_FIRST_LINK,
};

void keeper_end(struct keeper *keeper, enum keeper_fate fate, int code, const struct err *reason)
{
	if (keeper->stage == STAGE_ENDING)
		return;
	monitor_kill(&keeper->monitor);
	keeper->stage = STAGE_ENDING;
	keeper->end_code = code;
	keeper->end_reason = *reason;
	/* A start that fails leaves nothing behind, and a resume that fails leaves the pause. */
	if (keeper->starter >= 0)
		keeper->fate = keeper->launch->folder_lock >= 0 && fate == FATE_STOPPED
				       ? FATE_PAUSED
				       : FATE_REMOVED;
	else
		keeper->fate = fate == FATE_STOPPED && keeper->owner >= 0 ? FATE_REMOVED : fate;
}

static void end_because(struct keeper *keeper, enum keeper_fate fate, const char *why)
{
	struct err reason;

	keeper_end(keeper, fate, err_set(&reason, ESHUTDOWN, "%s", why), &reason);
}

struct link *keeper_add_link(struct keeper *keeper, int client)
{
	if (keeper->link_count == MAX_LINKS) {
		fd_close(&client);
		return NULL;
	}

	struct link *link = link_create(client);

	if (link)
		keeper->link[keeper->link_count++] = link;
	return link;
}

void keeper_open_outputs(struct keeper *keeper)
{
	keeper->console.folder = keeper->folder;
	if (!keeper->launch->is_internal)
		keeper->audit.network.trail =
			(struct trail){keeper->store, keeper->record->id, -1, 0, TRAIL_NETWORK};
}

static bool accept_client(struct keeper *keeper)
{
	int client = keeper->link_count < MAX_LINKS
			     ? accept4(keeper->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
			     : -1;
	struct link *link = client < 0 ? NULL : keeper_add_link(keeper, client);

	/* Its request has most often arrived with it. */
	if (link)
		link_service(link, (struct pollfd[2]){{.revents = POLLIN}});
	return link;
}

/* Refuses new clients, and takes in those that have connected already, so that none is lost. */
static void stop_listening(struct keeper *keeper)
{
	if (keeper->listener < 0)
		return;
	shutdown(keeper->listener, SHUT_RD);
	while (accept_client(keeper))
		continue;
	fd_close(&keeper->listener);
}

static void drop_finished_links(struct keeper *keeper)
{
	for (size_t i = 0; i < keeper->link_count;) {
		struct link *link = keeper->link[i];

		if (link->state != LINK_DONE) {
			i++;
			continue;
		}
		keeper->link[i] = keeper->link[--keeper->link_count];
		if (link->is_activity)
			keeper->idle_since_ns = monotonic_ns();
		if (link->tally.command && !link->is_rehearsal)
			keeper_learn_working_set(keeper);
		keeper_release_hold(keeper, link);
		link_destroy(link);
		i = 0; /* undoing a hold can finish others */
	}
}

static void pause_when_idle(struct keeper *keeper)
{
	struct err err;

	stop_listening(keeper);
	if (!keeper->link_count && !keeper_pause(keeper, &err))
		return;
	if (!keeper->link_count) {
		err_format_prefix(&err, "vmm: cannot pause the idle sandbox");
		console_append(&keeper->console, slice_of_str(err.text));
		console_append(&keeper->console, slice_of_str("\n"));
		keeper->idle_since_ns = monotonic_ns();
	}

	int rc = keeper->stage == STAGE_ENDING ? 0 : keeper_listen(keeper, &err);

	if (rc)
		keeper_end(keeper, FATE_STOPPED, rc, &err);
}

static void expire(struct keeper *keeper)
{
	if (lease_has_lapsed(keeper)) /* both at once, as after a suspend */
		return;
	audit_overrun(&keeper->audit, COUNTER_TIME, 1, NULL);
	end_because(keeper, FATE_REMOVED, "the sandbox reached its --ttl and was removed");
}

/* Whether `deadline` has passed; if it lies ahead, moves *next up to it. */
static bool is_due(uint64_t deadline, uint64_t now, uint64_t *next)
{
	if (deadline > now && (!*next || deadline < *next))
		*next = deadline;
	return deadline && deadline <= now;
}

/* Acts on one timer that is due and returns true, or sets *next to the earliest. */
static bool run_timers(struct keeper *keeper, uint64_t *next)
{
	const struct sandbox_record *record = keeper->record;
	const struct worker *worker = keeper->chores.worker;
	uint64_t now = monotonic_ns();
	uint64_t wall = record->expires_ns ? clock_ns(CLOCK_REALTIME) : 0;
	uint64_t expiry = wall ? now + record->expires_ns - min_u64(record->expires_ns, wall) : 0;
	bool idle = record->idle_pause_ms && keeper->stage == STAGE_READY && !keeper->link_count &&
		    !keeper->launch->loads_files;

	if (is_due(expiry, now, next))
		expire(keeper);
	else if (is_due(keeper->limits.watch_due, now, next))
		limits_watch(keeper);
	else if (is_due(audit_drops_due(&keeper->audit), now, next))
		audit_report_drops(&keeper->audit);
	else if (is_due(audit_network_drops_due(&keeper->audit), now, next))
		audit_network_report_drops(&keeper->audit);
	else if (is_due(keeper->network.configure_due, now, next))
		network_wake_gateway(keeper);
	else if (is_due(keeper->network.gateway.reply_due, now, next))
		gateway_timed_out(keeper);
	else if (keeper->stage != STAGE_READY && is_due(keeper->stage_deadline, now, next))
		keeper_stage_timed_out(keeper);
	else if (idle &&
		 is_due(keeper->idle_since_ns + record->idle_pause_ms * NS_PER_MS, now, next))
		pause_when_idle(keeper);
	else if (is_due(keeper->standby.due, now, next))
		standby_step_ended(keeper);
	else if (is_due(keeper->spare_due, now, next))
		keeper_send_spare(keeper);
	else if (!worker[CHORE_COMPACT].pid && is_due(worker[CHORE_COMPACT].due, now, next))
		chores_start(keeper, CHORE_COMPACT);
	else if (!worker[CHORE_FLUSH].pid && is_due(worker[CHORE_FLUSH].due, now, next))
		chores_start(keeper, CHORE_FLUSH);
	else
		return false;
	return true;
}

/* The same, once the guest has been halted. Nothing is left to do but to pause it. */
static bool run_pause_timer(struct keeper *keeper, uint64_t *next)
{
	if (keeper->lease.pause_due && !is_due(keeper->lease.pause_due, monotonic_ns(), next))
		return false;
	lease_pause(keeper);
	return true;
}

static void handle_events(struct keeper *keeper, const struct pollfd *watch)
{
	if (watch[WATCH_CONSOLE].revents &&
	    !console_pump(&keeper->console, keeper->monitor.console))
		fd_close(&keeper->monitor.console);
	audit_overrun(&keeper->audit, COUNTER_CONSOLE, keeper->console.files_dropped, NULL);
	keeper->console.files_dropped = 0;
	if (watch[WATCH_MONITOR].revents)
		keeper_read_event(keeper);
	if (watch[WATCH_GATEWAY].revents)
		gateway_service(keeper);
	if (watch[WATCH_OWNER].revents) {
		/* Tearing down is slow. Let whoever waits for the owner see its exit first. */
		usleep(OWNER_HEAD_START_US);
		end_because(keeper, FATE_REMOVED, "the sandbox ended with its owner");
	}
	if (watch[WATCH_SIGNALS].revents)
		end_because(keeper, keeper->starter >= 0 ? FATE_STOPPED : FATE_REMOVED,
			    "the sandbox's keeper was told to terminate");
	if (watch[WATCH_REHEARSAL].revents)
		standby_read_rehearsal(keeper);
	if (watch[WATCH_STARTER].revents && keeper->stage != STAGE_ENDING &&
	    keeper->standby.step == STANDBY_WAITING)
		claim_receive(keeper);
	else if (watch[WATCH_STARTER].revents)
		end_because(keeper, FATE_STOPPED, "nobody waits for the sandbox any more");
	if (watch[WATCH_WAKE].revents && keeper->stage == STAGE_WAKING)
		keeper_read_wake_reply(keeper);
	if (watch[WATCH_FLUSH].revents)
		chores_reap(keeper, CHORE_FLUSH);
	if (watch[WATCH_COMPACTION].revents)
		chores_reap(keeper, CHORE_COMPACT);
	if (watch[WATCH_LISTENER].revents)
		accept_client(keeper);
}

/* A manager dismisses by a half-close. Once it has an offer, it may send a claim at any time. */
static short events_of_starter(const struct standby *standby)
{
	if (standby->step == STANDBY_WAITING)
		return POLLIN;
	return standby->step != STANDBY_OVER && !standby->offered ? POLLRDHUP : 0;
}

/* One round of the loop. While the sandbox ends, only the links count. */
static void poll_once(struct keeper *keeper, uint64_t deadline)
{
	static struct pollfd watch[WATCH_FIRST_LINK + 2 * MAX_LINKS + NET_MAX_PORTS];
	const int fds[WATCH_FIRST_LINK] = {
		[WATCH_MONITOR] = keeper->monitor.channel,
		[WATCH_CONSOLE] = keeper->monitor.console,
		[WATCH_WAKE] = keeper->stage == STAGE_WAKING ? keeper->agent : -1,
		[WATCH_LISTENER] = keeper->link_count < MAX_LINKS ? keeper->listener : -1,
		[WATCH_SIGNALS] = keeper->signals,
		[WATCH_OWNER] = keeper->owner,
		[WATCH_STARTER] = keeper->starter,
		[WATCH_REHEARSAL] = keeper->standby.rehearsal,
		[WATCH_FLUSH] = keeper->chores.worker[CHORE_FLUSH].sign_of_life,
		[WATCH_COMPACTION] = keeper->chores.worker[CHORE_COMPACT].sign_of_life,
		[WATCH_LEASE] = keeper->lease.alarm[0],
	};
	size_t links = keeper->link_count;
	struct pollfd *listeners = &watch[WATCH_FIRST_LINK + 2 * links];
	size_t ports = ports_watch(keeper, listeners);

	for (size_t i = 0; i < WATCH_FIRST_LINK; i++)
		watch[i] = (struct pollfd){keeper->stage == STAGE_ENDING ? -1 : fds[i], POLLIN, 0};
	watch[WATCH_STARTER].events = events_of_starter(&keeper->standby);
	watch[WATCH_GATEWAY] = gateway_watch(&keeper->network.gateway);
	for (size_t i = 0; i < links; i++)
		link_watch(keeper->link[i], &watch[WATCH_FIRST_LINK + 2 * i]);
	if (poll(watch, WATCH_FIRST_LINK + 2 * links + ports, poll_timeout(deadline)) <= 0)
		return;

	bool was_ending = keeper->stage == STAGE_ENDING;

	handle_events(keeper, watch);
	/* If it has just ended, the links must first be told why. */
	for (size_t i = 0; i < links && (was_ending || keeper->stage != STAGE_ENDING); i++)
		link_service(keeper->link[i], &watch[WATCH_FIRST_LINK + 2 * i]);
	ports_service(keeper, listeners, ports);
}

static void run(struct keeper *keeper)
{
	while (keeper->stage != STAGE_ENDING) {
		uint64_t next = 0;

		if (!(keeper->lease.has_lapsed ? run_pause_timer : run_timers)(keeper, &next))
			poll_once(keeper, next);
		keeper_serve_requests(keeper);
		drop_finished_links(keeper);
	}
}

static void leave_folder(struct keeper *keeper)
{
	const char *id = keeper->record->id;
	const char *reason = keeper->end_reason.text;

	if (keeper->folder < 0)
		return;
	if (keeper->limits.cgroup.path[0]) /* it must be empty to be removed */
		monitor_reap(&keeper->monitor);
	if (keeper->fate == FATE_STOPPED) {
		struct err ignored; /* only the counters are lost */

		ignore_failure(sandbox_record_update(keeper->store, keeper->record, &ignored));

		SCOPED_FD note = openat(keeper->folder, SANDBOX_STOPPED,
					O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

		if (note >= 0) /* on a full disk, it is stopped for no stated reason */
			ignore_failure(fd_write_all(note, reason, strlen(reason)));
		err_format(&keeper->end_reason, 0, "sandbox %s has stopped: %s (see: vmm logs %s)",
			   id, reason, id);
	}
	if (keeper->fate == FATE_REMOVED)
		sandbox_dir_remove(keeper->store, id);
	else
		sandbox_dir_tidy(keeper->store, id);
	fd_close(&keeper->folder);
}

/* Streams get the output that the guest had sent, and then the reason. */
static void see_clients_off(struct keeper *keeper)
{
	uint64_t deadline = deadline_after_ms(FAREWELL_MS);

	for (bool busy = true; busy && monotonic_ns() < deadline;) {
		busy = false;
		for (size_t i = 0; i < keeper->link_count; i++) {
			struct link *link = keeper->link[i];

			link->farewell = keeper->end_reason.text;
			if (link->guest < 0 && link->state < LINK_DEFERRED)
				link_fail(link, keeper->end_code, link->farewell);
			busy |= link->state != LINK_DEFERRED && link->state != LINK_DONE;
		}
		drop_finished_links(keeper);
		if (busy)
			poll_once(keeper, deadline);
	}
}

static void audit_end(struct keeper *keeper)
{
	static const char *const events[] = {
		[FATE_REMOVED] = "end", [FATE_STOPPED] = "stop", [FATE_PAUSED] = "pause"};

	limits_count_throttling(keeper);
	audit_report_drops(&keeper->audit);
	audit_network_report_drops(&keeper->audit);
	/* A start that fails leaves nothing, and its guest may have used the network already. */
	if (!keeper->audit.enabled && keeper->audit.network.trail.size &&
	    keeper->launch->folder_lock < 0)
		trail_remove(keeper->store, keeper->record->id);
	audit_event(&keeper->audit, events[keeper->fate],
		    json_pack("{s:o}", "reason", json_text_or_null(keeper->end_reason.text)));
}

static void finish(struct keeper *keeper)
{
	SCOPED_BUF reason = {0};

	network_finish(keeper);
	audit_end(keeper);
	stop_listening(keeper);
	if (keeper->monitor.console >= 0 && keeper->fate != FATE_REMOVED)
		console_pump(&keeper->console, keeper->monitor.console);
	leave_folder(keeper);
	see_clients_off(keeper);
	monitor_reap(&keeper->monitor);
	chores_finish(keeper);
	chain_fini(&keeper->chain);
	/* Last, so that whoever asked for the end finds nothing left of it. */
	for (size_t i = 0; i < keeper->link_count; i++) {
		struct link *link = keeper->link[i];
		uint16_t request = link->state == LINK_DEFERRED ? link_request(link).type : 0;

		if (request == (keeper->fate == FATE_PAUSED ? CONTROL_PAUSE : CONTROL_REMOVE))
			link_reply(link, &(struct buf){0}, LINK_CLOSING);
		else if (request)
			link_fail(link, keeper->end_code, keeper->end_reason.text);
	}
	frame_put_error(&reason, keeper->end_code, keeper->end_reason.text);
	if (keeper->starter >= 0) /* it may have gone */
		ignore_failure(fd_write_all(keeper->starter, reason.data, reason.len));
}

static void close_inherited(const struct keeper *keeper)
{
	const struct launch *launch = keeper->launch;
	const struct boot_files *boot = launch->boot;
	const struct published_ports *ports = &keeper->network.ports;
	const int fixed[] = {
		keeper->starter,
		launch->store->dir,
		launch->folder_lock,
		boot ? boot->kernel_fd : -1,
		boot ? boot->initrd_fd[0] : -1,
		boot ? boot->initrd_fd[1] : -1,
		keeper->network.gateway.channel,
		launch->network ? launch->network->tap : -1,
	};
	int keep[ARRAY_LEN(fixed) + NET_MAX_PORTS];

	memcpy(keep, fixed, sizeof(fixed));
	for (size_t i = 0; i < ports->count; i++)
		keep[ARRAY_LEN(fixed) + i] = ports->port[i].listener;
	fd_close_others(keep, ARRAY_LEN(fixed) + ports->count);
}

/* Leaves the client's session and its descriptors, so that nothing waits on this process. */
static int detach(struct keeper *keeper, struct err *err)
{
	const struct launch *launch = keeper->launch;
	sigset_t fatal = process_block_termination(SIG_SETMASK);

	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	setsid();
	prctl(PR_SET_NAME, "vmm-keeper");
	close_inherited(keeper);

	int rc = process_silence_streams();

	if (rc)
		return err_sys(err, rc, "cannot open /dev/null");
	keeper->signals = signalfd(-1, &fatal, SFD_CLOEXEC);
	/* If the client has died already, the hang-up of its connection tells. */
	if (launch->ends_with_client)
		keeper->owner = pidfd_open(getppid(), 0);
	if (keeper->signals < 0 || (launch->ends_with_client && keeper->owner < 0))
		return err_sys(err, errno, "cannot start the keeper");
	return 0;
}

int keeper_main(struct launch *launch, int connection)
{
	static struct keeper keeper;
	struct err err;

	keeper.launch = launch;
	keeper.store = launch->store;
	keeper.record = &launch->record;
	keeper.folder = launch->folder_lock;
	keeper.starter = connection;
	keeper.listener = keeper.signals = keeper.owner = keeper.agent = -1;
	keeper.chain.top_fd = keeper.lease.alarm[0] = -1;
	for (int chore = 0; chore < CHORE_COUNT; chore++)
		keeper.chores.worker[chore].sign_of_life = -1;
	keeper.console = (struct console_log){.folder = -1, .fd = -1};
	keeper.monitor = NO_MONITOR;
	keeper.audit.counters = &launch->record.counters;
	keeper.standby.step = launch->is_pooled ? STANDBY_WAKING : STANDBY_OVER;
	keeper.standby.rehearsal = keeper.standby.cpu_limit = -1;
	network_adopt(&keeper);

	int rc = detach(&keeper, &err);

	phase_end(&launch->phases, PHASE_KEEPER);
	if (rc || (rc = keeper_start(&keeper, &err)))
		keeper_end(&keeper, FATE_STOPPED, rc, &err);
	run(&keeper);
	finish(&keeper);
	return 0;
}
