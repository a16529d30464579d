#include "vmm/keeper/link.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "guest/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/receive.h"
#include "vmm/protocol/monitor.h"

struct link *link_create(int client)
{
	struct link *link = calloc(1, sizeof(*link));

	if (link) {
		link->client = client;
		link->guest = link->passed = -1;
	} else {
		fd_close(&client);
	}
	return link;
}

static void report_result(struct link *link, const struct frame *last)
{
	if (link->on_result)
		link->on_result(link->context, link, last);
	link->on_result = NULL;
}

void link_destroy(struct link *link)
{
	report_result(link, NULL);
	fd_close(&link->client);
	fd_close(&link->guest);
	fd_close(&link->passed);
	flow_free(&link->to_guest);
	flow_free(&link->to_client);
	free(link);
}

/* The start of a request, which a descriptor may come with. */
static void read_first(struct link *link)
{
	uint8_t start[FIRST_READ_BYTES];
	struct buf *bytes = &link->to_guest.bytes;
	ssize_t n = receive_with_fd(link->client, start, sizeof(start), &link->passed);

	if (n <= 0) {
		link->to_guest.ended = n != -EAGAIN;
		return;
	}
	/* Such a request may hold secrets, which a buffer that grows would leave behind. */
	if (link->passed >= 0)
		buf_reserve(bytes, FRAME_HEADER_BYTES + AGENT_MAX_PAYLOAD + BULK_READ_BYTES);
	buf_append(bytes, start, (size_t)n);
	explicit_bzero(start, (size_t)n);
}

static int next_unchecked(const struct flow *flow, struct frame *frame)
{
	if (flow->bytes.len == flow->checked)
		return 0;

	struct slice rest = {flow->bytes.data + flow->checked, flow->bytes.len - flow->checked};
	int size = frame_peek(rest, AGENT_MAX_PAYLOAD, frame);
	bool raw = size > 0 && frame->type >= AGENT_STDIN && frame->type <= AGENT_LAST_RAW;

	return size > 0 && !raw && fields_of(frame->payload).bad ? -EBADMSG : size;
}

static bool is_stream_frame(uint16_t type)
{
	return type > AGENT_LAST_REQUEST && type <= AGENT_LAST_RAW;
}

static void finish(struct link *link)
{
	fd_close(&link->guest);
	flow_drop_unchecked(&link->to_client);
	link->state = LINK_CLOSING;
}

static void send_own_frames(struct link *link)
{
	link->to_client.checked = link->to_client.bytes.len;
	flow_write(&link->to_client, link->client);
	if (link->to_client.bytes.failed ||
	    (link->state == LINK_CLOSING && !flow_has_output(&link->to_client)))
		link->state = LINK_DONE;
}

void link_fail(struct link *link, int code, const char *message)
{
	finish(link);
	frame_put_error(&link->to_client.bytes, code, message);

	struct frame error;

	if (next_unchecked(&link->to_client, &error) > 0)
		report_result(link, &error);
	send_own_frames(link);
}

void link_reset(struct link *link)
{
	const struct linger at_once = {.l_onoff = 1};

	setsockopt(link->client, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
	report_result(link, NULL);
	link->state = LINK_DONE;
}

void link_announce(struct link *link, const struct buf *fields)
{
	frame_put(&link->to_client.bytes, FRAME_OK, buf_slice(fields));
	send_own_frames(link);
}

struct frame link_request(const struct link *link)
{
	struct frame request = {0};

	return next_unchecked(&link->to_guest, &request) > 0 ? request : (struct frame){0};
}

static void drop_request(struct link *link)
{
	struct frame request;
	int size = next_unchecked(&link->to_guest, &request);

	buf_consume(&link->to_guest.bytes, size > 0 ? (size_t)size : 0);
}

static void refuse_client(struct link *link, int rc)
{
	if (rc == -EMSGSIZE)
		link_fail(link, rc, "a frame's payload may be at most 1 MiB");
	else if (rc == -EPROTONOSUPPORT)
		link_fail(link, rc, "this sandbox speaks version 1 of the protocol");
	else
		link_fail(link, EPROTO, "the client sent a malformed or unexpected frame");
}

static void look_for_request(struct link *link)
{
	struct frame request;
	int size = next_unchecked(&link->to_guest, &request);

	if (size < 0)
		refuse_client(link, size);
	else if (size > 0)
		link->state = LINK_WAITING;
	else if (link->to_guest.ended)
		link->state = LINK_DONE;
}

void link_take_request(struct link *link, struct slice frame)
{
	buf_append(&link->to_guest.bytes, frame.data, frame.len);
	link->to_guest.ended = link->to_guest.bytes.failed;
	look_for_request(link);
}

void link_reply(struct link *link, const struct buf *fields, enum link_state state)
{
	drop_request(link);
	link->state = state;
	link_announce(link, fields);
	if (link->state == LINK_HOLDING)
		look_for_request(link);
}

static void count_frame(struct tally *tally, const struct frame *frame, uint64_t *bytes)
{
	*bytes += frame->type >= AGENT_STDIN ? frame->payload.len : 0;
	tally->entries += frame->type == AGENT_ENTRY;
	if (frame->type == AGENT_STARTED) {
		struct fields in = fields_of(frame->payload);

		tally->command = get_u64(&in, TAG_COMMAND);
	}
}

static void check_from_client(struct link *link)
{
	struct frame frame;
	int size;

	while ((size = next_unchecked(&link->to_guest, &frame)) > 0) {
		if (!is_stream_frame(frame.type) && frame.type != AGENT_SIGNAL &&
		    frame.type != AGENT_RESIZE && frame.type != FRAME_ERROR &&
		    frame.type != FRAME_OK)
			break;
		count_frame(&link->tally, &frame, &link->tally.bytes_in);
		link->to_guest.checked += (size_t)size;
	}
	if (size)
		refuse_client(link, size);
}

/* Rewrites the first frame that is unchecked, and drops what follows it. Returns its new size. */
static int amend_exit(struct link *link, struct frame *exit)
{
	struct flow *flow = &link->to_client;
	SCOPED_BUF fields = {0};

	link->exit.amend(link->exit.context, link, exit->payload, &fields);
	flow->bytes.len = flow->checked;
	frame_put(&flow->bytes, AGENT_EXIT, buf_slice(&fields));
	return fields.failed || flow->bytes.failed ? -ENOMEM : next_unchecked(flow, exit);
}

static void check_from_agent(struct link *link)
{
	struct frame frame;
	int size;

	while ((size = next_unchecked(&link->to_client, &frame)) > 0) {
		bool last = frame.type == FRAME_OK || frame.type == FRAME_ERROR ||
			    frame.type == AGENT_EXIT;

		if (!last && !is_stream_frame(frame.type))
			break;
		if (frame.type == AGENT_EXIT && link->exit.amend &&
		    (size = amend_exit(link, &frame)) < 0)
			break;
		count_frame(&link->tally, &frame, &link->tally.bytes_out);
		link->to_client.checked += (size_t)size;
		if (last) {
			report_result(link, &frame);
			finish(link);
			return;
		}
	}
	if (size)
		link_fail(link, EPROTO, "the guest's agent sent a malformed frame");
	else if (link->to_client.ended)
		link_fail(link, ECONNRESET,
			  link->farewell ? link->farewell
					 : "the guest's agent closed the connection");
}

static void check_acceptance(struct link *link)
{
	uint8_t answer = 0;

	if (recv(link->guest, &answer, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN)
		return;
	if (answer != MONITOR_ACCEPTED) {
		link_fail(link, ECONNREFUSED, "nothing in the guest listens on that vsock port");
		return;
	}
	link->state = LINK_RAW;
	link_announce(link, &(struct buf){0});
}

static void refuse_dial(struct link *link, const struct frame *answer)
{
	struct err err;
	int rc = answer ? frame_error(answer, &err)
			: err_set(&err, ECONNRESET, "the guest's agent did not open the port");

	if (link->dial.ports.host)
		link_reset(link);
	else
		link_fail(link, rc, err.text);
}

static void check_opening(struct link *link)
{
	struct frame answer;
	int size = next_unchecked(&link->to_client, &answer);

	if (!size && !link->to_client.ended)
		return;
	if (size <= 0 || answer.type != FRAME_OK || answer.payload.len) {
		refuse_dial(link, size > 0 ? &answer : NULL);
		return;
	}
	/* A client that asked for the stream gets the same answer. */
	if (link->dial.ports.host)
		buf_consume(&link->to_client.bytes, (size_t)size);
	else
		link->to_client.checked += (size_t)size;
	link->dial.accepted = true;
	link->state = LINK_RAW;
}

static void accept_raw(struct flow *flow, uint64_t *count)
{
	*count += flow->bytes.len - flow->checked;
	flow->checked = flow->bytes.len;
}

/* A half-close would tell the guest that all had been sent. What came before still goes. */
static bool is_aborted(const struct link *link)
{
	return link->dial.ports.host && link->to_guest.ended && !flow_has_output(&link->to_guest) &&
	       (link->to_guest.source_reset || link->to_client.destination_reset);
}

/* Checks what has arrived, and passes on as much as the other ends will take. */
static void advance(struct link *link)
{
	if (link->state == LINK_FRAMES)
		check_from_client(link);
	if (link->state == LINK_FRAMES)
		check_from_agent(link);
	if (link->state == LINK_OPENING)
		check_opening(link);
	if (link->state == LINK_RAW) {
		accept_raw(&link->to_guest, &link->tally.bytes_in);
		accept_raw(&link->to_client, &link->tally.bytes_out);
	}
	if (link->state == LINK_FRAMES || link->state == LINK_RAW) {
		flow_write(&link->to_guest, link->guest);
		if (is_aborted(link)) {
			link->state = LINK_DONE;
			return;
		}
		flow_pass_on_end(&link->to_guest, link->guest);
	}
	flow_write(&link->to_client, link->client);
	if (link->state == LINK_RAW)
		flow_pass_on_end(&link->to_client, link->client);
	if ((link->state == LINK_CLOSING && !flow_has_output(&link->to_client)) ||
	    (link->state == LINK_RAW && link->to_client.shut && link->to_guest.shut))
		link->state = LINK_DONE;
}

void link_connect(struct link *link, int guest, enum link_state state)
{
	struct frame request;

	link->guest = guest;
	link->state = state;
	if (state == LINK_FRAMES)
		link->to_guest.checked = (size_t)next_unchecked(&link->to_guest, &request);
	else
		drop_request(link);
	advance(link);
}

void link_follow(struct link *link, int guest, struct slice received)
{
	link->guest = guest;
	link->state = LINK_FRAMES;
	drop_request(link);
	buf_append(&link->to_client.bytes, received.data, received.len);
	advance(link);
}

static bool reads_client(const struct link *link)
{
	return (link->state == LINK_NEW || link->state == LINK_HOLDING ||
		link->state == LINK_FRAMES || link->state == LINK_RAW) &&
	       flow_wants_input(&link->to_guest);
}

void link_watch(const struct link *link, struct pollfd watch[2])
{
	short client = (short)((reads_client(link) ? POLLIN : 0) |
			       (flow_has_output(&link->to_client) ? POLLOUT : 0));
	short guest = (short)((flow_wants_input(&link->to_client) ? POLLIN : 0) |
			      (flow_has_output(&link->to_guest) ? POLLOUT : 0));
	/* A hang-up is reported whatever is asked for, so an end that must wait is left out. */
	bool client_waits = link->state == LINK_RAW && !client;

	watch[0] = (struct pollfd){client_waits ? -1 : link->client, client, 0};
	watch[1] = (struct pollfd){guest ? link->guest : -1, guest, 0};
}

static enum flow_content content_of(const struct link *link)
{
	if (link->state == LINK_RAW)
		return FLOW_RAW;
	return link->state == LINK_FRAMES ? FLOW_FRAMES : FLOW_REQUEST;
}

void link_service(struct link *link, const struct pollfd watch[2])
{
	bool client_gone = watch[0].revents & (POLLHUP | POLLERR);

	if ((!watch[0].revents && !watch[1].revents) || link->state == LINK_DONE)
		return;
	if (watch[0].revents && link->state == LINK_NEW && !link->to_guest.bytes.len)
		read_first(link);
	else if (watch[0].revents && reads_client(link))
		link->tally.bytes_in +=
			flow_read(&link->to_guest, content_of(link), link->client, link->guest);
	if (watch[1].revents && link->state == LINK_DIALLING)
		check_acceptance(link);
	else if (watch[1].revents && link->guest >= 0 && flow_wants_input(&link->to_client))
		link->tally.bytes_out +=
			flow_read(&link->to_client, content_of(link), link->guest, link->client);
	if (link->state == LINK_NEW || link->state == LINK_HOLDING) {
		look_for_request(link);
		flow_write(&link->to_client, link->client);
		return;
	}
	advance(link);
	if (client_gone && link->state == LINK_RAW)
		link->to_client.shut = true;
	else if (client_gone && !reads_client(link))
		link->state = LINK_DONE;
	else if (link->state == LINK_RAW && link->to_client.shut && (watch[1].revents & POLLHUP))
		link->state = LINK_DONE;
}
