/* Talking to the keeper. */
#include <sys/socket.h>

#include "tools/gateway/gateway.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/net/settings.h"
#include "vmm/protocol/gateway.h"

#define REFUSALS_PER_SECOND 100
#define CONGESTED_BYTES (256 * KIB)
#define MESSAGE_MS 30000

/* Never waits: the keeper may be busy with a checkpoint, and open connections must not stall. */
static void flush(struct gateway *gateway, bool was_waiting)
{
	struct buf *out = &gateway->to_keeper;
	ssize_t n = send(GATEWAY_CHANNEL_FD, out->data, out->len, MSG_NOSIGNAL | MSG_DONTWAIT);

	if (n > 0)
		buf_consume(out, (size_t)n);
	if (out->failed || (n < 0 && errno != EAGAIN) ||
	    (was_waiting != (out->len > 0) &&
	     watch_set(gateway->epoll, &gateway->keeper, EPOLLIN | (out->len ? EPOLLOUT : 0))))
		gateway->keeper_has_gone = true;
}

static void send_frame(struct gateway *gateway, uint16_t type, const struct buf *fields)
{
	bool is_waiting = gateway->to_keeper.len;

	frame_put(&gateway->to_keeper, type, buf_slice(fields));
	gateway->to_keeper.failed |= fields->failed;
	if (!is_waiting)
		flush(gateway, false);
}

static void send_event(struct gateway *gateway, const struct net_event *event)
{
	SCOPED_BUF fields = {0};

	net_event_encode(event, &fields);
	send_frame(gateway, GATEWAY_EVENT, &fields);
}

bool channel_is_congested(const struct gateway *gateway)
{
	return gateway->to_keeper.len > CONGESTED_BYTES;
}

void channel_report(struct gateway *gateway, const struct net_event *event)
{
	bool was_let_out = event->verdict == NET_ALLOWED || event->verdict == NET_FAILED ||
			   event->bytes_in || event->bytes_out;

	if (was_let_out ||
	    (!channel_is_congested(gateway) &&
	     rate_allows(&gateway->refusals, REFUSALS_PER_SECOND, REFUSALS_PER_SECOND)))
		send_event(gateway, event);
	else if (!gateway->unreported++)
		gateway->unreported_due = monotonic_ns() + NS_PER_S;
}

static void report_unreported(struct gateway *gateway)
{
	if (gateway->unreported)
		send_event(gateway, &(struct net_event){.kind = NET_DROPPED,
							.verdict = NET_DENIED,
							.count = gateway->unreported});
	gateway->unreported = gateway->unreported_due = 0;
}

uint64_t channel_run_timers(struct gateway *gateway)
{
	if (gateway->unreported && monotonic_ns() >= gateway->unreported_due)
		report_unreported(gateway);
	return gateway->unreported_due;
}

void channel_finish(struct gateway *gateway)
{
	report_unreported(gateway);
	/* The steward ends this process if the keeper does not read. */
	ignore_failure(
		fd_write_all(GATEWAY_CHANNEL_FD, gateway->to_keeper.data, gateway->to_keeper.len));
}

static void take_pins(struct gateway *gateway, struct slice rest)
{
	struct net_event lookup;

	for (struct slice pin; field_next_tagged(&rest, GATEWAY_PIN, &pin);)
		if (!net_event_decode(&lookup, pin))
			pins_add(&gateway->pins, &lookup);
}

static int configure(struct gateway *gateway, struct slice payload, struct err *err)
{
	struct fields in = fields_of(payload);
	struct slice settings = get_bytes(&in, GATEWAY_SETTINGS);
	struct slice grants =
		has_field(&in, GATEWAY_GRANTS) ? get_bytes(&in, GATEWAY_GRANTS) : slice_of_str("");
	struct fields named = fields_of(settings);
	struct net_policy policy = {0};
	int rc = in.bad ? err_set(err, EPROTO, "the gateway got no settings")
			: net_policy_read(&policy, settings, err);

	if (!rc)
		rc = secrets_configure(gateway->secrets, settings, grants, err);
	if (!rc)
		rc = upstream_choose(gateway->upstream, get_str_or(&named, SETTING_DNS, NULL), err);
	net_policy_free(rc ? &policy : &gateway->policy);
	if (rc)
		return rc;
	gateway->policy = policy;
	take_pins(gateway, payload);
	admit_review_all(gateway);
	return 0;
}

static void answer_configure(struct gateway *gateway, struct slice payload)
{
	SCOPED_BUF refusal = {0};
	struct err err;
	int rc = configure(gateway, payload, &err);

	if (rc) {
		put_u64(&refusal, ERROR_CODE, (uint64_t)-rc);
		put_str(&refusal, ERROR_MESSAGE, err.text);
	}
	if (rc || gateway->wire.tap < 0) {
		send_frame(gateway, rc ? FRAME_ERROR : FRAME_OK, &refusal);
		return;
	}

	/* Nobody has had the tap, so no event can be waiting. */
	struct frame_fds tap = {1, {fd_take(&gateway->wire.tap)}};

	gateway->keeper_has_gone |= frame_send_fds(GATEWAY_CHANNEL_FD, FRAME_OK, slice_of_str(""),
						   &tap, deadline_after_ms(MESSAGE_MS)) != 0;
	frame_fds_close(&tap);
}

static void keeper_ready(struct watch *watch, uint32_t events)
{
	struct gateway *gateway = CONTAINER_OF(watch, struct gateway, keeper);
	SCOPED_BUF storage = {0};
	struct frame frame;

	if (events & EPOLLOUT)
		flush(gateway, true);
	if (!(events & ~EPOLLOUT))
		return;
	if (frame_receive(watch->fd, &storage, GATEWAY_MAX_PAYLOAD, &frame,
			  deadline_after_ms(MESSAGE_MS)))
		gateway->keeper_has_gone = true;
	else if (frame.type == GATEWAY_CONFIGURE)
		answer_configure(gateway, frame.payload);
	else if (frame.type == GATEWAY_RESET)
		flows_cut_all(gateway, "the sandbox was rolled back");
	if (storage.data)
		explicit_bzero(storage.data, storage.capacity);
}

int channel_open(struct gateway *gateway)
{
	gateway->keeper = (struct watch){GATEWAY_CHANNEL_FD, keeper_ready};
	return watch_set(gateway->epoll, &gateway->keeper, EPOLLIN);
}
