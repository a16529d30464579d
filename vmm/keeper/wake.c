/* Every boot, restore and rollback ends with a wake-up: fresh entropy, the time and an identity. */
#include <ctype.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/protocol.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/keeper/state.h"

#define BOOT_MS 300000
#define WAKE_MS 60000
#define MONITOR_EXIT_NS NS_PER_S
#define ENTROPY_BYTES 64
/* How an agent of revision 1 tells a field that it does not know from its other refusals. */
#define UNKNOWN_FIELD_WORDS "knows no field"
#define HOSTNAME_MAX_CHARS 63
/* After a wake-up slower than this, the time that it carried may be stale, and is sent again. */
#define SLOW_WAKE_NS (200 * NS_PER_MS)
/* A guest's clock counts as right for this long after it was set, unless the host's has jumped. */
#define CLOCK_KEEPS_NS (60 * NS_PER_S)
#define LARGEST_STEP_NS NS_PER_MS
#define LONGEST_AHEAD_BYTES (32 * KIB)
#define WAKE_REPLY_MAX_BYTES (4 * KIB)

/* Ends a wake-up, and answers the requests that began it. */
static void become_ready(struct keeper *keeper, int code, const struct err *failure)
{
	keeper->stage = STAGE_READY;
	keeper->idle_since_ns = monotonic_ns();
	network_note_ready(keeper);
	if (keeper->wake_sent == WAKE_PROBE)
		change_agent_answered(keeper, code, failure);
	for (size_t i = 0; i < keeper->link_count; i++) {
		if (keeper->link[i]->state == LINK_DEFERRED && code)
			link_fail(keeper->link[i], code, failure->text);
		else if (keeper->link[i]->state == LINK_DEFERRED)
			link_reply(keeper->link[i], &(struct buf){0},
				   keeper->link[i]->hold ? LINK_HOLDING : LINK_CLOSING);
	}
}

static void give_up(struct keeper *keeper, int code, struct err *err)
{
	static const char *const excuses[] = {
		[WAKE_LIMITS] = "the limit is recorded, but not yet in force",
		[WAKE_GROWTH] = "the limit is recorded, but not yet in force",
		[WAKE_NETWORK] = "the change is in force, but the guest has not heard of it",
		[WAKE_PROBE] = "nothing was changed",
	};

	/* A sandbox that was running well is not worth a change that its guest did not take up. */
	if (keeper->stage == STAGE_WAKING && excuses[keeper->wake_sent]) {
		fd_close(&keeper->agent);
		become_ready(keeper, err_wrap(err, code, "%s", excuses[keeper->wake_sent]), err);
		return;
	}
	if (keeper->disk_error)
		err_format(err, keeper->disk_error, "%s, after its disk failed", err->text);
	keeper_end(keeper, FATE_STOPPED, code, err);
}

void keeper_begin_boot(struct keeper *keeper)
{
	keeper->stage = STAGE_BOOTING;
	keeper->stage_deadline = deadline_after_ms(BOOT_MS);
}

void keeper_stage_timed_out(struct keeper *keeper)
{
	struct err err;

	if (keeper->stage == STAGE_BOOTING)
		err_format(&err, 0,
			   "the guest's agent did not start within %s (the kernel needs ACPI, "
			   "virtio-mmio and vsock; watch it with: vmm boot --kernel %s)",
			   format_duration(deadline_scaled_ms(BOOT_MS)).text,
			   keeper->launch->boot->kernel_name);
	else
		err_format(&err, 0, "the guest's agent did not wake up within %s",
			   format_duration(deadline_scaled_ms(WAKE_MS)).text);
	give_up(keeper, ETIMEDOUT, &err);
}

/* The sandbox's name where that is a valid host name, and otherwise its id. */
static const char *hostname_of(const struct sandbox_record *record)
{
	size_t len = 0;

	while (isalnum((unsigned char)record->name[len]) || record->name[len] == '-')
		len++;
	return len && len <= HOSTNAME_MAX_CHARS && !record->name[len] ? record->name : record->id;
}

/* Sent only at the boot, and then part of the guest's memory. */
static void put_defaults(const struct manifest *image, struct buf *wake)
{
	static const uint16_t tags[] = {
		[CONFIG_ENV] = TAG_ENV, [CONFIG_WORKDIR] = TAG_CWD, [CONFIG_USER] = TAG_USER};
	struct slice rest = buf_slice(&image->config);
	size_t begun = put_begin(wake, TAG_DEFAULTS);

	for (struct field field; field_next(&rest, &field);)
		if (field.tag < ARRAY_LEN(tags) && tags[field.tag])
			put_bytes(wake, tags[field.tag], field.value.data, field.value.len);
	put_end(wake, begun);
}

/* Sent at every wake-up, because the snapshot may be from before the policy, or from another. */
static void put_identity_and_policy(const struct keeper *keeper, struct buf *wake)
{
	const struct policy *policy = &keeper->record->policy;
	uint8_t entropy[ENTROPY_BYTES];

	random_bytes(entropy, sizeof(entropy));
	put_bytes(wake, TAG_ENTROPY, entropy, sizeof(entropy));
	put_str(wake, TAG_HOSTNAME, hostname_of(keeper->record));
	put_u64(wake, TAG_GENERATION, keeper->generation);
	if (keeper->launch->boot && !keeper->rehearsal.runs && keeper->chain.head.config.len)
		put_defaults(&keeper->chain.head, wake);
	if (!keeper->chain.head.machine.len)
		attach_put_for_agent(keeper, wake);
	if (policy->read_only)
		put_u64(wake, TAG_READ_ONLY, 1);
	for (const char *path = NULL; (path = policy_next_protected(policy, path));)
		put_str(wake, TAG_PROTECT, path);
}

static bool carries_network(const struct keeper *keeper, enum wake_kind kind)
{
	return kind == WAKE_NETWORK || kind == WAKE_PROBE ||
	       (kind == WAKE_WHOLE && keeper->record->policy.networked);
}

static uint64_t clock_offset(void)
{
	return clock_ns(CLOCK_REALTIME) - monotonic_ns();
}

static int send_within(int socket, struct slice bytes, uint64_t deadline)
{
	while (bytes.len) {
		ssize_t n = send(socket, bytes.data, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);
		int rc = n >= 0 ? 0 : errno == EAGAIN ? fd_wait(socket, POLLOUT, deadline) : -EPIPE;

		if (rc)
			return rc;
		bytes.data += n > 0 ? n : 0;
		bytes.len -= n > 0 ? (size_t)n : 0;
	}
	return 0;
}

/* `behind` is a frame to send with it, or empty. */
static int send_wake(struct keeper *keeper, enum wake_kind kind, struct slice behind,
		     struct err *err)
{
	bool starts = kind == WAKE_WHOLE || kind == WAKE_FROZEN;
	SCOPED_BUF wake = {0};
	size_t begun = frame_begin(&wake, AGENT_WAKE);

	if (kind == WAKE_WHOLE)
		put_identity_and_policy(keeper, &wake);
	loading_put_for_agent(keeper, kind, &wake);
	if (kind != WAKE_WHOLE || keeper->launch->is_internal)
		put_u64(&wake, TAG_NO_HOOKS, 1);
	if (carries_network(keeper, kind))
		network_put_for_agent(keeper, &wake);
	if (starts || kind == WAKE_LIMITS || kind == WAKE_GROWTH)
		put_u64(&wake, TAG_PIDS_MAX, keeper->record->policy.pids);
	keeper->growth_was_sent =
		kind == WAKE_GROWTH ||
		(starts && keeper->record->disk > manifest_bytes(&keeper->chain.head, SPACE_DISK));
	if (keeper->growth_was_sent) {
		put_u64(&wake, TAG_DISK_BYTES, keeper->record->disk);
		keeper->chain.head.growth_is_owed = true; /* until the agent agrees */
	}
	if ((starts || kind == WAKE_CLOCK) && !behind.len) {
		put_u64(&wake, TAG_TIME_NS, clock_ns(CLOCK_REALTIME));
		keeper->clock_offset_sent = clock_offset();
	}
	frame_end(&wake, begun);
	buf_append(&wake, behind.data, behind.len);
	keeper->wake_reply.len = 0;
	keeper->wake_sent_ns = monotonic_ns();
	keeper->wake_sent = kind;

	int rc = wake.failed ? -ENOMEM
			     : send_within(keeper->agent, buf_slice(&wake), keeper->stage_deadline);

	/* A connection that has closed is reported when its reply is read. */
	return rc && rc != -EPIPE ? err_sys(err, rc, "cannot wake the guest's agent") : 0;
}

/* Only now, so that a start that fails leaves nothing. No request has been taken up yet. */
static int begin_audit(struct keeper *keeper, struct err *err)
{
	const struct sandbox_record *record = keeper->record;
	SCOPED_BUF details = {0};
	int rc = keeper->launch->is_internal ? 0
					     : trail_open(&keeper->audit.trail, keeper->store,
							  record->id, record->name, err);

	if (rc || keeper->launch->is_internal)
		return rc;
	keeper->audit.enabled = true;
	keeper->audit.image_config = &keeper->chain.head.config;
	member_text_or_null(&details, "name", record->name);
	member_text_or_null(&details, "from", record->from);
	member_raw(&details, "jail", "{");
	describe_jail_into(&details, record->policy.waived);
	member_close(&details, '}');
	describe_policy_into(&details, record);
	if (keeper->chain.head.attachments.len)
		members_take(&details, json_pack("{s:o}", "attach",
						 describe_attachments(buf_slice(
							 &keeper->chain.head.attachments))));
	if (keeper->launch->is_pooled)
		member_flag(&details, "pooled", true);
	if (record->policy.networked)
		members_take(&details,
			     json_pack("{s:o}", "network",
				       describe_network(buf_slice(&keeper->network.settings),
							AUDIT_NETWORK_BYTES)));
	audit_members(&keeper->audit, keeper->launch->folder_lock >= 0 ? "resume" : "start",
		      &details);
	return 0;
}

/* Returns its link, if that now has the first request. */
static struct link *answer_starter(struct keeper *keeper)
{
	SCOPED_BUF reply = {0};

	/* Only now is the pause spent: a resume that fails must leave it to be tried again. */
	if (keeper->launch->folder_lock >= 0)
		unlinkat(keeper->folder, SANDBOX_PAUSED, 0);
	phase_end(&keeper->launch->phases, PHASE_WAKE);
	put_bytes(&reply, CONTROL_PHASES, &keeper->launch->phases, sizeof(struct phases));
	put_str(&reply, CONTROL_SANDBOX_ID, keeper->record->id);

	struct link *link = keeper_add_link(keeper, fd_take(&keeper->starter));

	if (link)
		link_announce(link, &reply);
	/* A client that has not heard may start another sandbox for the same request. */
	if (!link || link->to_client.shut || !keeper->launch->first_request.len)
		return NULL;
	link_take_request(link, keeper->launch->first_request);
	return link;
}

/*
 * Whether the first command can go right behind the wake-up. The guest's clock must be right
 * already, because a time that arrives late could not be sent again before the command. And the
 * wake-up must be the one that was rehearsed, because the client is answered before it is done.
 */
static bool may_send_request_ahead(const struct keeper *keeper)
{
	const struct policy *policy = &keeper->record->policy;
	size_t request_len = keeper->launch->first_request.len;
	uint64_t stepped = clock_offset() - keeper->clock_offset_sent + LARGEST_STEP_NS;

	return keeper->standby.dialled && request_len && request_len <= LONGEST_AHEAD_BYTES &&
	       !keeper->launch->loads_files && !policy->networked && !policy->protected_len &&
	       !policy->pids && stepped <= 2 * LARGEST_STEP_NS &&
	       monotonic_ns() - keeper->wake_sent_ns < CLOCK_KEEPS_NS;
}

static int wake_with_request(struct keeper *keeper, struct err *err)
{
	int rc = begin_audit(keeper, err);
	struct link *link = rc ? NULL : answer_starter(keeper);
	struct frame request = link ? link_request(link) : (struct frame){0};

	if (rc || request.type != AGENT_EXEC)
		return rc ? rc : send_wake(keeper, WAKE_WHOLE, (struct slice){0}, err);
	audit_request(&keeper->audit, link);
	refusals_follow(keeper, link);
	link->is_sent_ahead = link->is_activity = keeper->request_is_ahead = true;
	return send_wake(keeper, WAKE_WHOLE, keeper->launch->first_request, err);
}

/* What came after the wake-up's reply is that request's, and so is the connection. */
static void follow_request(struct keeper *keeper, const struct frame *reply)
{
	size_t taken = FRAME_HEADER_BYTES + reply->payload.len;
	struct slice rest = {keeper->wake_reply.data + taken, keeper->wake_reply.len - taken};

	for (size_t i = 0; i < keeper->link_count; i++)
		if (keeper->link[i]->is_sent_ahead && keeper->link[i]->state == LINK_WAITING)
			link_follow(keeper->link[i], fd_take(&keeper->agent), rest);
	fd_close(&keeper->agent);
	keeper->request_is_ahead = false;
}

void keeper_begin_wake(struct keeper *keeper, enum wake_kind kind)
{
	struct err err;

	if (keeper->stage == STAGE_ENDING)
		return;
	if (kind == WAKE_WHOLE && loading_freezes(keeper))
		kind = WAKE_FROZEN;
	keeper->stage = STAGE_WAKING;
	keeper->wake_sent = kind;
	keeper->stage_deadline = deadline_after_ms(WAKE_MS);
	keeper->generation += kind == WAKE_WHOLE && !keeper->launch->boot;
	if (!keeper->standby.dialled) {
		fd_close(&keeper->agent);
		keeper->agent = keeper_dial_guest(keeper, AGENT_PORT, false, &err);
	}

	int rc = keeper->agent < 0 ? keeper->agent
		 : may_send_request_ahead(keeper)
			 ? wake_with_request(keeper, &err)
			 : send_wake(keeper, kind, (struct slice){0}, &err);

	keeper->standby.dialled = false;
	if (rc)
		give_up(keeper, rc, &err);
}

/* Never waits for the rest of a frame: a guest could stall the keeper and its timers that way. */
static int receive_wake_reply(struct keeper *keeper, struct frame *reply)
{
	struct buf *bytes = &keeper->wake_reply;
	uint8_t *room = buf_reserve(bytes, FIRST_READ_BYTES / 4);
	ssize_t n =
		room ? recv(keeper->agent, room, bytes->capacity - bytes->len, MSG_DONTWAIT) : 0;

	if (n <= 0)
		return n < 0 && (errno == EAGAIN || errno == EINTR) ? -EAGAIN : -EPIPE;
	bytes->len += (size_t)n;

	int size = frame_peek(buf_slice(bytes), WAKE_REPLY_MAX_BYTES, reply);

	return size > 0 ? 0 : size < 0 ? size : -EAGAIN;
}

static int explain_refusal(const struct keeper *keeper, const struct frame *reply, struct err *err)
{
	int rc = frame_error(reply, err);

	if (rc == -ENOTSUP && carries_network(keeper, keeper->wake_sent) &&
	    strstr(err->text, UNKNOWN_FIELD_WORDS))
		return err_set(err, rc,
			       "the guest's agent comes from a snapshot that is older than "
			       "networking (start a sandbox from an image)");
	return err_wrap(err, rc, "the guest's agent could not wake up");
}

/* In a message of its own, since a second refusal must not cost the sandbox its wake-up. */
static void ask_for_owed_growth(struct keeper *keeper)
{
	if (keeper->chain.head.growth_is_owed && keeper->standby.step == STANDBY_OVER &&
	    (keeper->wake_sent == WAKE_WHOLE || keeper->wake_sent == WAKE_CLOCK))
		keeper_begin_wake(keeper, WAKE_GROWTH);
}

void keeper_read_wake_reply(struct keeper *keeper)
{
	struct frame reply;
	struct err err;
	int rc = receive_wake_reply(keeper, &reply);

	if (rc == -EAGAIN)
		return;
	/* If it is the monitor that has gone, that is the better explanation. */
	if (rc == -EPIPE &&
	    !fd_wait(keeper->monitor.channel, POLLIN, monotonic_ns() + MONITOR_EXIT_NS))
		keeper_read_event(keeper);
	if (!rc && reply.type == FRAME_OK && keeper->growth_was_sent)
		keeper->chain.head.growth_is_owed = false;
	if (rc)
		err_sys(&err, rc, "the guest's agent did not answer its wake-up");
	else if (reply.type != FRAME_OK)
		rc = explain_refusal(keeper, &reply, &err);
	else if (keeper->request_is_ahead)
		follow_request(keeper, &reply);
	else if (keeper->wake_sent == WAKE_WHOLE &&
		 monotonic_ns() - keeper->wake_sent_ns > SLOW_WAKE_NS &&
		 !(rc = send_wake(keeper, WAKE_CLOCK, (struct slice){0}, &err)))
		return;
	if (rc || (keeper->starter >= 0 && (rc = begin_audit(keeper, &err)))) {
		give_up(keeper, rc, &err);
		return;
	}
	if (keeper->standby.step != STANDBY_OVER)
		standby_woke(keeper);
	else if (keeper->starter >= 0)
		answer_starter(keeper);
	become_ready(keeper, 0, NULL);
	ask_for_owed_growth(keeper);
}
