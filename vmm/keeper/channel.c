/* Talking to the monitor, which a guest may have taken over. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "guest/protocol.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

#define EVENT_MAX_BYTES (4 * KIB)
#define MESSAGE_MS 30000
/* A reply may have to write the whole of memory first. */
#define REPLY_MS 60000
#define REPLY_MS_PER_GIB 30000

static int lose_monitor(struct keeper *keeper, int rc, struct err *err)
{
	if (keeper->stage != STAGE_ENDING)
		keeper_end(keeper, FATE_STOPPED, monitor_explain_loss(&keeper->monitor, rc, err),
			   err);
	*err = keeper->end_reason;
	return err_code(keeper->end_code);
}

int keeper_send(struct keeper *keeper, uint16_t type, const struct buf *fields,
		const struct frame_fds *fds, struct err *err)
{
	int rc = fields->failed ? -ENOMEM
				: frame_send_fds(keeper->monitor.channel, type, buf_slice(fields),
						 fds, deadline_after_ms(MESSAGE_MS));

	/* A monitor that has ended may have said why. */
	while (rc == -EPIPE && keeper->stage != STAGE_ENDING)
		keeper_read_event(keeper);
	return rc ? lose_monitor(keeper, rc, err) : 0;
}

/* Makes a socket pair, sends one end with `fields`, and returns the other. */
static int send_stream(struct keeper *keeper, uint16_t type, const struct buf *fields,
		       struct err *err)
{
	struct frame_fds fds;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
		return err_sys(err, errno, "cannot open a stream to the guest");
	fds.count = 1;
	fds.fd[0] = pair[1];

	int rc = keeper_send(keeper, type, fields, &fds, err);

	fd_close(&pair[1]);
	if (rc)
		fd_close(&pair[0]);
	return rc ? rc : pair[0];
}

int keeper_dial_guest(struct keeper *keeper, uint32_t port, bool announce, struct err *err)
{
	SCOPED_BUF fields = {0};

	put_u64(&fields, MONITOR_PORT, port);
	put_u64(&fields, MONITOR_ANNOUNCE, announce);
	return send_stream(keeper, MONITOR_CONNECT, &fields, err);
}

/* The guest reaches host port N only if the user listens on "vsock-N" in the sandbox's folder. */
static int connect_to_host_port(uint32_t port)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "vsock-%u", port);
	return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) ? -1
										   : fd_take(&fd);
}

static void answer_dial(struct keeper *keeper, struct fields *dial)
{
	uint32_t port = (uint32_t)get_u64(dial, MONITOR_PORT);
	/* Half the links at most, so that a guest cannot lock its own clients out. */
	SCOPED_FD host = keeper->link_count < MAX_LINKS / 2 ? connect_to_host_port(port) : -1;
	SCOPED_BUF answer = {0};
	struct err ignored;

	put_u64(&answer, MONITOR_TOKEN, get_u64(dial, MONITOR_TOKEN));

	SCOPED_FD guest = host < 0 ? -1 : send_stream(keeper, MONITOR_DIALLED, &answer, &ignored);
	struct link *link = guest < 0 ? NULL : keeper_add_link(keeper, fd_take(&host));

	if (link)
		link_connect(link, fd_take(&guest), LINK_RAW);
	else if (guest < 0)
		ignore_failure(keeper_send(keeper, MONITOR_DIALLED, &answer, NULL, &ignored));
	if (port == AGENT_READY_PORT && keeper->stage == STAGE_BOOTING && keeper->stage_deadline)
		keeper_begin_wake(keeper, WAKE_WHOLE);
	else
		audit_guest_event(&keeper->audit, "guest_connect",
				  json_pack("{s:o, s:b}", "port", json_count(port), "accepted",
					    link != NULL));
}

static void note_disk_error(struct keeper *keeper, struct fields *event)
{
	struct err note;

	keeper->disk_error = (int)get_u64_max(event, ERROR_CODE, 4095);
	err_format(&note, keeper->disk_error, "vmm: the host could not serve the guest's disk");
	audit_guest_event(&keeper->audit, "disk_error",
			  json_pack("{s:o}", "error", json_text_or_null(note.text)));
	console_append(&keeper->console, slice_of_str(note.text));
	console_append(&keeper->console, slice_of_str("\n"));
}

static void note_end(struct keeper *keeper, const struct frame *frame)
{
	struct err reason;

	monitor_read_end(frame, &reason);
	if (keeper->monitor.console >= 0)
		console_pump(&keeper->console, keeper->monitor.console);
	console_add_last_words(&keeper->console, &reason);
	keeper_end(keeper, FATE_STOPPED, ESHUTDOWN, &reason);
}

static void note_refusal(struct keeper *keeper, const struct frame *frame)
{
	struct net_event event;
	struct err err;

	/* An unplugged card allows nothing, so a monitor cannot make an address pass for a name's.
	 */
	if (net_event_decode(&event, frame->payload) ||
	    (event.kind != NET_DROPPED && event.verdict == NET_ALLOWED))
		lose_monitor(keeper, -EPROTO, &err);
	else
		network_note_event(keeper, &event);
}

/* Returns whether `frame` was an event, and not a reply. */
static bool handle_event(struct keeper *keeper, const struct frame *frame)
{
	struct fields in = fields_of(frame->payload);

	if (frame->type == MONITOR_DIAL)
		answer_dial(keeper, &in);
	else if (frame->type == MONITOR_DISK_ERROR)
		note_disk_error(keeper, &in);
	else if (frame->type == MONITOR_THROTTLED)
		audit_overrun(&keeper->audit, COUNTER_DISK_RATE, 1, NULL);
	else if (frame->type == MONITOR_NET_THROTTLED)
		audit_overrun(&keeper->audit, COUNTER_NET_RATE, 1, NULL);
	else if (frame->type == MONITOR_NET_WANTED)
		network_note_wanted(keeper);
	else if (frame->type == MONITOR_NET_EVENT)
		note_refusal(keeper, frame);
	else if (frame->type == MONITOR_ENDED)
		note_end(keeper, frame);
	else
		return false;
	return true;
}

void keeper_read_event(struct keeper *keeper)
{
	SCOPED_BUF storage = {0};
	struct frame frame;
	struct err err;
	int rc = frame_receive(keeper->monitor.channel, &storage, EVENT_MAX_BYTES, &frame,
			       deadline_after_ms(MESSAGE_MS));

	if (rc || !handle_event(keeper, &frame))
		lose_monitor(keeper, rc ? rc : -EPROTO, &err);
}

int keeper_await(struct keeper *keeper, struct buf *storage, struct fields *reply, struct err *err)
{
	uint64_t deadline =
		deadline_after_ms(REPLY_MS + keeper->record->memory / GIB * REPLY_MS_PER_GIB);
	struct frame frame;
	int rc;

	do {
		rc = monotonic_ns() < deadline ? frame_receive(keeper->monitor.channel, storage,
							       MANIFEST_MAX_BYTES, &frame, deadline)
					       : -ETIMEDOUT;
	} while (!rc && handle_event(keeper, &frame) && keeper->stage != STAGE_ENDING);
	if (rc || keeper->stage == STAGE_ENDING)
		return lose_monitor(keeper, rc, err);
	if (frame.type != FRAME_OK)
		return frame_error(&frame, err);
	*reply = fields_of(frame.payload);
	return 0;
}
