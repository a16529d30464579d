/* Taking up clients' requests: passing them to the agent, or answering them here. */
#include <unistd.h>

#include "guest/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

static int malformed(struct err *err)
{
	return err_set(err, EINVAL, "the request has a missing, malformed or unknown field");
}

/* An option that is not understood is refused, never ignored. `allowed` has a bit for each tag. */
static bool has_only(const struct fields *in, uint64_t allowed)
{
	struct slice rest = in->all;

	for (struct field field; field_next(&rest, &field);)
		if (field.tag >= 64 || !(allowed >> field.tag & 1))
			return false;
	return true;
}

static int relay_to_agent(struct keeper *keeper, struct link *link, struct err *err)
{
	/* The connection of the wake-up takes one more request, which saves a round trip. */
	int agent = keeper->agent >= 0 ? fd_take(&keeper->agent)
				       : keeper_dial_guest(keeper, AGENT_PORT, false, err);

	if (agent >= 0) {
		audit_request(&keeper->audit, link);
		refusals_follow(keeper, link);
		link_connect(link, agent, LINK_FRAMES);
	}
	/* The monitor can work on that while the guest works on this. */
	keeper_send_spare(keeper);
	return agent < 0 ? agent : 0;
}

static int serve_connect(struct keeper *keeper, struct link *link, struct fields *in,
			 struct err *err)
{
	uint32_t port = (uint32_t)get_u64_max(in, CONTROL_PORT, UINT32_MAX);

	if (in->bad)
		return malformed(err);
	if (port == AGENT_PORT)
		return err_set(err, EPERM,
			       "the agent is reached by its own requests, not as a port");

	audit_event(&keeper->audit, "connect", json_pack("{s:o}", "port", json_count(port)));

	int guest = keeper_dial_guest(keeper, port, true, err);

	if (guest >= 0)
		link_connect(link, guest, LINK_DIALLING);
	return guest < 0 ? guest : 0;
}

static int serve_status(struct keeper *keeper, struct link *link, struct fields *in,
			struct err *err)
{
	SCOPED_BUF reply = {0};

	(void)in;
	(void)err;
	put_u64(&reply, CONTROL_KEEPER_PID, (uint64_t)getpid());
	put_u64(&reply, CONTROL_MONITOR_PID, (uint64_t)keeper->monitor.pid);
	put_u64(&reply, CONTROL_GENERATION, keeper->generation);
	put_str(&reply, CONTROL_IO_BACKEND, keeper->uses_io_uring ? "io_uring" : "epoll");
	link_reply(link, &reply, LINK_CLOSING);
	return 0;
}

static int serve_stats(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	SCOPED_BUF storage = {0};
	SCOPED_BUF reply = {0};
	struct fields usage;
	int rc = keeper_send(keeper, MONITOR_USAGE, &(struct buf){0}, NULL, err);

	(void)in;
	if (rc || (rc = keeper_await(keeper, &storage, &usage, err)))
		return rc;
	limits_count_throttling(keeper);
	counters_encode(&keeper->record->counters, &reply, CONTROL_COUNTERS);
	put_u64(&reply, CONTROL_MONITOR_PID, (uint64_t)keeper->monitor.pid);
	put_u64(&reply, CONTROL_MEMORY, limits_private_memory(keeper));
	put_u64(&reply, CONTROL_BALLOON_BYTES,
		get_u64_max(&usage, MONITOR_BALLOON_PAGES, UINT32_MAX) * PAGE_BYTES);
	put_u64(&reply, CONTROL_DISK_READ_BYTES, get_u64(&usage, MONITOR_READ_BYTES));
	put_u64(&reply, CONTROL_DISK_WRITTEN_BYTES, get_u64(&usage, MONITOR_WRITTEN_BYTES));
	put_u64(&reply, CONTROL_NET_SENT_BYTES, get_u64(&usage, MONITOR_SENT_BYTES));
	put_u64(&reply, CONTROL_NET_RECEIVED_BYTES, get_u64(&usage, MONITOR_RECEIVED_BYTES));
	link_reply(link, &reply, LINK_CLOSING);
	return 0;
}

static int serve_update(struct keeper *keeper, struct link *link, struct fields *in,
			struct err *err)
{
	int rc = limits_update(keeper, in, err);

	if (rc)
		return rc;
	if (has_field(in, CONTROL_PIDS) || has_field(in, CONTROL_DISK_BYTES)) {
		link->state = LINK_DEFERRED; /* until the agent has answered */
		keeper_begin_wake(keeper,
				  has_field(in, CONTROL_DISK_BYTES) ? WAKE_GROWTH : WAKE_LIMITS);
	} else {
		link_reply(link, &(struct buf){0}, LINK_CLOSING);
	}
	return 0;
}

static int serve_remove(struct keeper *keeper, struct link *link, struct fields *in,
			struct err *err)
{
	(void)in;
	link->state = LINK_DEFERRED;
	keeper_end(keeper, FATE_REMOVED, err_set(err, ESHUTDOWN, "the sandbox was removed"), err);
	return 0;
}

static int serve_pause(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	(void)in;
	/* A hold does not outlive the keeper, so nothing would undo the command's first half. */
	for (size_t i = 0; i < keeper->link_count; i++)
		if (keeper->link[i]->hold == HOLD_UNDO)
			return err_set(err, EBUSY,
				       "cannot pause the sandbox while an atomic command runs "
				       "(wait for it, or end its client)");
	link->state = LINK_DEFERRED;
	return keeper_pause(keeper, err);
}

static struct store_path hold_path(const struct keeper *keeper, uint64_t id)
{
	return store_id_path(keeper->chain.folder.text, id, ".hold");
}

static int serve_snapshot(struct keeper *keeper, struct link *link, struct fields *in,
			  struct err *err)
{
	const struct manifest *made = &keeper->chain.head;
	const char *name = get_str_or(in, CONTROL_NAME, NULL);
	uint64_t hold = get_u64_or(in, CONTROL_HOLD, HOLD_NONE);
	SCOPED_BUF reply = {0};
	int rc = in->bad || hold > HOLD_UNDO ? malformed(err) : keeper_snapshot(keeper, name, err);

	/* It is the head until this returns, so it cannot be collected in between. */
	if (!rc && hold)
		rc = store_refer(keeper->store, hold_path(keeper, made->id).text, made->id, false,
				 err);
	if (rc)
		return rc;
	link->hold = (enum control_hold)hold;
	link->held_id = made->id;
	link->held_since_ns = monotonic_ns();
	put_u64(&reply, CONTROL_SNAPSHOT_ID, made->id);
	put_u64(&reply, CONTROL_SEALED_BYTES, made->sealed_bytes);
	link_reply(link, &reply, hold ? LINK_HOLDING : LINK_CLOSING);
	return 0;
}

static void drop_hold(struct keeper *keeper, struct link *link)
{
	if (link->hold)
		unlinkat(keeper->store->dir, hold_path(keeper, link->held_id).text, 0);
	link->hold = HOLD_NONE;
}

/*
 * Rolls back for `link`. Atomic commands that began after its own hold, or all of them if it has
 * none, are undone by that. Going to their snapshots afterwards would bring back what it removed.
 */
static int roll_back(struct keeper *keeper, const struct link *link, const char *reference,
		     struct err *err)
{
	uint64_t since_ns = link->hold ? link->held_since_ns : 0;
	int rc = keeper_rollback(keeper, reference, err);

	for (size_t i = 0; !rc && i < keeper->link_count; i++) {
		struct link *other = keeper->link[i];

		if (other->hold != HOLD_UNDO || other->held_since_ns <= since_ns)
			continue;
		drop_hold(keeper, other);
		if (other->state != LINK_DONE)
			link_fail(other, ECANCELED,
				  "the sandbox was rolled back by another command");
	}
	return rc;
}

static int serve_rollback(struct keeper *keeper, struct link *link, struct fields *in,
			  struct err *err)
{
	const char *name = link->hold ? NULL : get_str(in, CONTROL_NAME);
	uint64_t hold = get_u64_or(in, CONTROL_HOLD, HOLD_NONE);
	int rc = in->bad || hold > (link->hold ? HOLD_KEEP : HOLD_NONE) ? malformed(err)
		 : name ? store_check_name("snapshot", name, err)
			: 0;

	if (rc)
		return rc;

	struct store_path target =
		name ? store_path("snapshots", name) : hold_path(keeper, link->held_id);

	rc = roll_back(keeper, link, target.text, err);
	if (hold && !rc)
		link->hold = HOLD_KEEP;
	else
		drop_hold(keeper, link);
	/* Its answer comes once the guest has woken, or is the reason why the sandbox stopped. */
	if (!rc || keeper->stage == STAGE_ENDING) {
		link->state = LINK_DEFERRED;
		return 0;
	}
	if (rc == -ENOENT && name)
		return err_set(err, rc, "there is no snapshot %s (vmm snapshot ls lists them)",
			       name);
	return err_wrap(err, rc, "cannot roll back%s%s", name ? " to " : "", name ? name : "");
}

static int serve_keep(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	(void)in;
	if (!link->hold)
		return err_set(err, EPROTO, "this connection holds no snapshot");
	drop_hold(keeper, link);
	link_reply(link, &(struct buf){0}, LINK_CLOSING);
	return 0;
}

void keeper_release_hold(struct keeper *keeper, struct link *link)
{
	struct err err;
	int rc = link->hold == HOLD_UNDO && keeper->stage != STAGE_ENDING
			 ? roll_back(keeper, link, hold_path(keeper, link->held_id).text, &err)
			 : 0;

	/* With nobody left to tell, half a change must not pass for all of it, or for none. */
	if (rc)
		keeper_end(keeper, FATE_STOPPED,
			   err_wrap(&err, rc, "cannot undo an atomic command"), &err);
	drop_hold(keeper, link);
}

static const struct request_kind {
	uint16_t type;
	bool needs_guest, while_holding;
	uint64_t tags;
	int (*serve)(struct keeper *keeper, struct link *link, struct fields *in, struct err *err);
} kinds[] = {
	{CONTROL_STATUS, false, false, 0, serve_status},
	{CONTROL_STATS, false, false, 0, serve_stats},
	{CONTROL_UPDATE, true, false,
	 1 << CONTROL_MILLICPUS | 1 << CONTROL_MEMORY | 1 << CONTROL_PIDS |
		 1 << CONTROL_DISK_BYTES | 1 << CONTROL_DISK_RATE | 1 << CONTROL_TTL_MS |
		 1 << CONTROL_IDLE_PAUSE_MS | 1 << CONTROL_NET_RATE,
	 serve_update},
	{CONTROL_REMOVE, false, false, 0, serve_remove},
	{CONTROL_CONNECT, true, false, 1 << CONTROL_PORT, serve_connect},
	{CONTROL_SNAPSHOT, true, false, 1 << CONTROL_NAME | 1 << CONTROL_HOLD, serve_snapshot},
	{CONTROL_ROLLBACK, true, true, 1 << CONTROL_NAME | 1 << CONTROL_HOLD, serve_rollback},
	{CONTROL_PAUSE, true, false, 0, serve_pause},
	{CONTROL_NETWORK, false, false,
	 1 << CONTROL_SETTINGS | 1 << CONTROL_DROPPED | 1 << CONTROL_GRANTS, serve_network},
	{CONTROL_PUBLISH, false, false, 1 << CONTROL_HOST_PORT | 1 << CONTROL_PORT, serve_publish},
	{CONTROL_UNPUBLISH, false, false, 1 << CONTROL_HOST_PORT, serve_unpublish},
	{CONTROL_DIAL, true, false, 1 << CONTROL_PORT, serve_dial},
	{CONTROL_BIND, false, false, 0, serve_bind},
	{CONTROL_REHEARSE, true, false, 0, serve_rehearse},
	{CONTROL_LOADED, true, false, 1ULL << CONTROL_OUTLIVES_CLIENT | 1ULL << CONTROL_COPIED,
	 serve_loaded},
	{FRAME_OK, false, true, 0, serve_keep},
};

static bool needs_no_lease(uint16_t request)
{
	return request == CONTROL_STATUS || request == CONTROL_STATS || request == CONTROL_REMOVE ||
	       request == CONTROL_PAUSE || request == CONTROL_BIND;
}

/* Leaves the link waiting if its request needs a guest that is not awake yet. */
static int serve(struct keeper *keeper, struct link *link, struct err *err)
{
	struct frame request = link_request(link);
	struct fields in = fields_of(request.payload);
	bool awake = keeper->stage == STAGE_READY;

	link->is_activity = request.type != CONTROL_STATUS && request.type != CONTROL_STATS;
	if (keeper->standby.step != STANDBY_OVER && !link->is_rehearsal &&
	    request.type != CONTROL_REMOVE)
		return err_set(err, ENOENT, "sandbox %s waits in a pool (vmm create takes one)",
			       keeper->record->id);
	if (loading_holds_back(keeper, request.type))
		return 0;
	if (!needs_no_lease(request.type) && lease_check(keeper, err))
		return -EHOSTUNREACH;
	if (request.type >= AGENT_HELLO && request.type <= AGENT_LAST_REQUEST &&
	    request.type != AGENT_WAKE && request.type != AGENT_DIAL && !link->hold)
		return awake ? relay_to_agent(keeper, link, err) : 0;
	for (const struct request_kind *kind = kinds; kind < kinds + ARRAY_LEN(kinds); kind++) {
		if (kind->type != request.type || (link->hold && !kind->while_holding))
			continue;
		if (!has_only(&in, kind->tags))
			return malformed(err);
		if (keeper->starter >= 0 && link->is_activity && request.type != CONTROL_REMOVE)
			return 0; /* nothing changes before the audit trail has begun */
		return awake || !kind->needs_guest ? kind->serve(keeper, link, &in, err) : 0;
	}
	return err_set(err, ENOTSUP, "frame type %#x is not a request that can be made here",
		       request.type);
}

void keeper_serve_requests(struct keeper *keeper)
{
	for (size_t i = 0; i < keeper->link_count && keeper->stage != STAGE_ENDING; i++) {
		struct link *link = keeper->link[i];
		struct err err;
		int rc = link->state == LINK_WAITING ? serve(keeper, link, &err) : 0;

		if (rc)
			link_fail(link, rc, err.text);
	}
	change_tell_agent(keeper);
}
