/*
 * Moving the bytes of an open TCP flow. A side is read only once the other has taken all that came
 * before, so a flow holds at most a chunk each way, and an idle one holds nothing.
 */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/gateway/gateway.h"
#include "tools/gateway/sockets.h"

#define ROUNDS_PER_TURN 8
#define HEAD_MS 5000
#define GREETING_MS 500
#define DRAIN_MS 30000
#define DNS_IDLE_MS 30000
#define SPLICE_BYTES (256 * KIB)
#define HTTP_PORT 80
#define HTTPS_PORT 443

static struct inspect_output output_of(struct flow *flow)
{
	return (struct inspect_output){&flow->server.pending, &flow->guest.pending};
}

static struct inspect_state state_of(const struct flow *flow)
{
	return flow->inspector ? inspect_state(flow->inspector) : (struct inspect_state){0};
}

/* Takes the result of a send or splice to `to`, and returns how many of `len` bytes are done with.
 */
static size_t note_written(struct flow *flow, struct side *to, ssize_t n, size_t len)
{
	if (n >= 0) {
		flow->report.bytes_out += to == &flow->server ? (size_t)n : 0;
		return (size_t)n;
	}
	to->writable = false;
	if (errno == EAGAIN)
		return 0;
	/* What it sent before its reset can still be read, but the error will not come again. */
	to->is_shut = true;
	flow->was_reset |= to == &flow->server;
	return len;
}

static bool flush(struct flow *flow, struct side *to)
{
	struct buf *pending = &to->pending;

	if (!pending->len || (!to->writable && !to->is_shut))
		return false;
	buf_consume(pending, to->is_shut ? pending->len
					 : note_written(flow, to,
							send(to->watch.fd, pending->data,
							     pending->len, MSG_NOSIGNAL),
							pending->len));
	if (!pending->len && !pending->failed)
		buf_free(pending);
	return true;
}

/* Through a pipe, which copies nothing. All flows share it, so it is left empty. */
static ssize_t pass_raw(struct flow *flow, struct side *from, struct side *to)
{
	static uint8_t rest[CHUNK_BYTES];
	const int *pipe = flow->gateway->pipe;
	ssize_t got = splice(from->watch.fd, NULL, pipe[1], NULL, SPLICE_BYTES, SPLICE_F_NONBLOCK);

	/* Splicing stops at an urgent byte, and may even take it for the end. A read skips it. */
	if (!got || (got < 0 && errno == EAGAIN && from->has_urgent)) {
		got = recv(from->watch.fd, rest, sizeof(rest), 0);
		if (got > 0)
			buf_append(&to->pending, rest, (size_t)got);
		return got;
	}
	if (got < 0)
		return got;

	ssize_t n = splice(pipe[0], NULL, to->watch.fd, NULL, (size_t)got, SPLICE_F_NONBLOCK);

	note_written(flow, to, n, 0);
	for (ssize_t left = n < 0 ? got : got - n;
	     left > 0 && (n = read(pipe[0], rest, sizeof(rest))) > 0; left -= n)
		buf_append(&to->pending, rest, (size_t)n);
	return got;
}

/* Only the guest's side is left. With no more to say than "no", it is reset. */
static void begin_draining(struct flow *flow)
{
	flow->was_reset |= !flow->guest.pending.len;
	flow->server.pending.len = 0;
	flow_conclude(flow, FLOW_DRAINING);
	flow_set_deadline(flow, DRAIN_MS);
	/* It is now writable only when all has been sent, and a reset would overtake nothing. */
	socket_set(flow->guest.watch.fd, SOL_TCP, TCP_NOTSENT_LOWAT, 1);
	flow->guest.writable = false;
	if (watch_set(flow->gateway->epoll, &flow->guest.watch, SIDE_EVENTS))
		flow_abort(flow);
}

/*
 * Once the guest's side is shut. A socket that was closed sooner would hold its bytes outside the
 * limit on flows, and drop them if the guest sent more. Each change of state is an event.
 */
static void end_when_delivered(struct flow *flow)
{
	struct tcp_info info = {.tcpi_state = TCP_CLOSE};

	getsockopt(flow->guest.watch.fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
	if (info.tcpi_state == TCP_CLOSE || info.tcpi_state == TCP_FIN_WAIT2)
		flow_conclude(flow, FLOW_ENDED);
}

static void shut_if_done(struct side *to, bool is_done)
{
	if (is_done && !to->is_shut && !to->pending.len) {
		shutdown(to->watch.fd, SHUT_WR);
		to->is_shut = true;
	}
}

static void drain(struct flow *flow)
{
	struct side *guest = &flow->guest;

	if (guest->is_shut) {
		end_when_delivered(flow);
		return;
	}
	if (guest->writable && guest->pending.len) {
		flush(flow, guest);
		guest->writable = false;
		if (!watch_set(flow->gateway->epoll, &guest->watch, SIDE_EVENTS))
			return;
	} else if (!guest->writable) {
		return;
	}
	if (flow->was_reset || shutdown(guest->watch.fd, SHUT_WR))
		flow_abort(flow);
	else
		guest->is_shut = true;
}

static bool may_be_greeted(const struct flow *flow)
{
	return flow->opening.to.port != HTTP_PORT && flow->opening.to.port != HTTPS_PORT &&
	       !flow->subject.claimed.text[0];
}

/* An SSH client speaks without waiting, so `patient` gives its server a moment to greet it. */
static void settle_unnamed(struct flow *flow, bool patient)
{
	struct host_name claimed = flow->subject.claimed;

	flow->awaits_greeting = false;
	flow_set_deadline(flow, 0);
	patient &= may_be_greeted(flow) && !flow->subject.was_greeted;
	flow->subject.is_unnamed = true;
	/* A name that it gave earlier does not vouch for these bytes. */
	flow->subject.claimed.text[0] = '\0';
	if (admit_still(flow)) {
		flow->subject.claimed = claimed;
		inspect_release(flow->inspector, output_of(flow));
		if (state_of(flow).guest_is_raw)
			return;
		flow->report.verdict = NET_DENIED;
		snprintf(flow->report.reason, sizeof(flow->report.reason),
			 "a host with a secret takes only well-formed requests");
	} else if (patient) {
		flow->subject.is_unnamed = false;
		flow->awaits_greeting = admit_still(flow);
		flow_set_deadline(flow, GREETING_MS);
		if (flow->awaits_greeting)
			return;
	}
	inspect_refuse(flow->inspector, output_of(flow));
	begin_draining(flow);
}

static void take_result(struct flow *flow, enum inspect_result result, const struct err *err)
{
	if (result == INSPECT_FAILED) {
		flow->report.verdict = NET_FAILED;
		flow->report.tell_user = true;
		snprintf(flow->report.reason, sizeof(flow->report.reason), "%.199s", err->text);
	} else if (result == INSPECT_REFUSED && flow->report.verdict == NET_ALLOWED) {
		flow->report.verdict = NET_DENIED;
		snprintf(flow->report.reason, sizeof(flow->report.reason),
			 "the request is not one for that host");
	}
	if (result == INSPECT_UNNAMED && !flow->awaits_greeting)
		settle_unnamed(flow, true);
	else if (result != INSPECT_GOING && result != INSPECT_UNNAMED)
		begin_draining(flow);
}

static void take_from_guest(struct flow *flow, struct slice bytes)
{
	struct err err;

	if (flow->is_dns) {
		buf_append(&flow->server.pending, bytes.data, bytes.len);
		if (!resolver_take_stream(flow))
			flow_abort(flow);
		return;
	}
	take_result(flow, inspect_from_guest(flow->inspector, bytes, output_of(flow), &err), &err);
}

static void take_from_server(struct flow *flow, struct slice bytes)
{
	struct err err;

	flow->subject.was_greeted |= bytes.len && !flow->report.bytes_out && may_be_greeted(flow);
	take_result(flow, inspect_from_server(flow->inspector, bytes, output_of(flow), &err), &err);
	if (flow->awaits_greeting && flow->stage == FLOW_OPEN)
		settle_unnamed(flow, false);
}

static bool may_read(const struct flow *flow, const struct side *from, struct inspect_state state)
{
	if (!from->readable || from->at_end || flow->stage != FLOW_OPEN)
		return false;
	if (from == &flow->server)
		return !flow->guest.pending.len &&
		       (state.server_is_raw || flow->server.pending.len < 4 * CHUNK_BYTES);
	/* The gateway may answer a guest by itself, and must not pile up those answers. */
	if (flow->is_dns)
		return !flow->guest.pending.len;
	return !flow->server.pending.len && !state.guest_must_wait && !flow->awaits_greeting &&
	       (state.guest_is_raw || flow->guest.pending.len < 2 * SPLICE_BYTES);
}

static bool pull(struct flow *flow, struct side *from, struct side *to)
{
	static uint8_t chunk[CHUNK_BYTES];
	struct inspect_state state = state_of(flow);
	bool from_guest = from == &flow->guest;
	/* The first bytes of a server may be a greeting, which has to be noticed. */
	bool is_raw =
		from_guest ? state.guest_is_raw : state.server_is_raw && flow->report.bytes_in;

	if (!may_read(flow, from, state))
		return false;

	ssize_t n =
		is_raw ? pass_raw(flow, from, to) : recv(from->watch.fd, chunk, sizeof(chunk), 0);

	if (n < 0 && errno == EAGAIN)
		return from->readable = false;
	from->at_end = n <= 0;
	flow->report.bytes_in += !from_guest && n > 0 ? (size_t)n : 0;
	if (from_guest && n < 0) {
		flow_abort(flow);
	} else if (!from_guest && n <= 0 && state.explains_server) {
		flow->was_reset = false;
		take_from_server(flow, (struct slice){chunk, 0});
	} else if (!from_guest && (n < 0 || (!n && flow->was_reset))) {
		flow->was_reset = true;
		begin_draining(flow);
	} else if (!is_raw) {
		(from_guest ? take_from_guest : take_from_server)(flow,
								  (struct slice){chunk, (size_t)n});
	}
	return true;
}

static void pass_on_ends(struct flow *flow)
{
	struct inspect_state state = state_of(flow);

	if (flow->is_dns) {
		flow_set_deadline(flow, DNS_IDLE_MS);
		shut_if_done(&flow->guest, flow->guest.at_end && !flow->lookups);
		if (flow->guest.is_shut)
			end_when_delivered(flow);
		return;
	}
	shut_if_done(&flow->server,
		     state.guest_is_raw ? flow->guest.at_end : state.done_with_server);
	shut_if_done(&flow->guest,
		     state.server_is_raw ? flow->server.at_end : state.done_with_guest);
	if (flow->guest.is_shut && flow->server.is_shut) {
		flow_conclude(flow, FLOW_DRAINING);
		/* After a clean end, the guest may read as slowly as it likes. */
		flow_set_deadline(flow, flow->was_reset ? DRAIN_MS : 0);
		end_when_delivered(flow);
	} else if (!flow->awaits_greeting && state.is_incomplete != (flow->deadline != 0)) {
		flow_set_deadline(flow, state.is_incomplete ? HEAD_MS : 0);
	}
}

void relay_advance(struct flow *flow)
{
	bool moved = true;

	for (int round = 0; moved && flow->stage == FLOW_OPEN && round < ROUNDS_PER_TURN; round++) {
		moved = pull(flow, &flow->guest, &flow->server);
		if (!flow->is_dns && flow->stage == FLOW_OPEN)
			moved |= flush(flow, &flow->server) |
				 pull(flow, &flow->server, &flow->guest);
		if (flow->stage == FLOW_OPEN)
			moved |= flush(flow, &flow->guest);
	}
	if (flow->stage == FLOW_DRAINING)
		drain(flow);
	if (flow->stage != FLOW_OPEN)
		return;
	/* Others get their turn first. A side that can be written is reported again at once. */
	if (flow->guest.pending.failed || flow->server.pending.failed ||
	    (moved && (watch_set(flow->gateway->epoll, &flow->guest.watch, SIDE_EVENTS) ||
		       (!flow->is_dns &&
			watch_set(flow->gateway->epoll, &flow->server.watch, SIDE_EVENTS)))))
		flow_fail(flow, NET_FAILED, strerror(ENOMEM));
	else
		pass_on_ends(flow);
}

void relay_time_out(struct flow *flow)
{
	settle_unnamed(flow, false);
	relay_advance(flow);
}
