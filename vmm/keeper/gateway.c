/* Talking to the gateway, which the guest or a server may have taken over. */
#include <pthread.h>
#include <sys/socket.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/receive.h"
#include "vmm/keeper/state.h"

#define READ_BYTES (64 * KIB)
#define BACKLOG_READS 16
#define REPLY_MS 30000
#define EXIT_MS 3000

/* Guards changes of the channel, for gateway_dismiss. */
static pthread_mutex_t channel_lock = PTHREAD_MUTEX_INITIALIZER;

void gateway_adopt(struct gateway *gateway, int *channel)
{
	pthread_mutex_lock(&channel_lock);
	gateway->channel = fd_take(channel);
	pthread_mutex_unlock(&channel_lock);
}

void gateway_dismiss(const struct gateway *gateway)
{
	pthread_mutex_lock(&channel_lock);
	if (gateway->channel >= 0)
		shutdown(gateway->channel, SHUT_WR);
	pthread_mutex_unlock(&channel_lock);
}

void gateway_close(struct gateway *gateway)
{
	pthread_mutex_lock(&channel_lock);
	fd_close(&gateway->channel);
	fd_close(&gateway->tap);
	buf_free(&gateway->in);
	secrets_erase(&gateway->out);
	*gateway = NO_GATEWAY;
	pthread_mutex_unlock(&channel_lock);
}

/* A sandbox does not run on without the gateway that it had, but one that never worked may go. */
static void lose_gateway(struct keeper *keeper, int rc, struct err *err)
{
	struct gateway *gateway = &keeper->network.gateway;
	bool was_first_answer = gateway->reply_due && !gateway->plugged;

	gateway_close(gateway);
	if (keeper->lease.has_lapsed) /* it was dismissed */
		return;
	if (was_first_answer)
		network_configured(keeper, rc, err);
	else
		keeper_end(keeper, FATE_STOPPED, rc, err);
}

/* If the gateway has gone, reading tells why. */
static void send_some(struct gateway *gateway)
{
	if (!gateway->out.len)
		return;

	ssize_t n = send(gateway->channel, gateway->out.data + gateway->sent,
			 gateway->out.len - gateway->sent, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (n < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	gateway->sent = n < 0 ? gateway->out.len : gateway->sent + (size_t)n;
	if (gateway->sent == gateway->out.len) {
		secrets_erase(&gateway->out);
		gateway->sent = 0;
	}
}

static void put_grants(const struct network *network, struct slice settings, struct slice fresh,
		       struct buf *out)
{
	size_t begun = put_begin(out, GATEWAY_GRANTS);

	buf_append(out, network->authority.data, network->authority.len);
	for (struct slice secret, grant; field_next_tagged(&settings, SETTING_SECRET, &secret);) {
		const char *name = settings_text(secret, SECRET_NAME);

		if (settings_find_secret(fresh, GRANT_SECRET, name, &grant) ||
		    settings_find_secret(buf_slice(&network->grants), GRANT_SECRET, name, &grant))
			put_bytes(out, GRANT_SECRET, grant.data, grant.len);
	}
	put_end(out, begun);
}

static void send_or_lose(struct keeper *keeper)
{
	struct err err;

	if (keeper->network.gateway.out.failed)
		lose_gateway(keeper, err_sys(&err, ENOMEM, "cannot write to the gateway"), &err);
	else
		send_some(&keeper->network.gateway);
}

void gateway_configure(struct keeper *keeper, struct slice settings, struct slice grants)
{
	struct network *network = &keeper->network;
	struct buf *out = &network->gateway.out;
	size_t begun = frame_begin(out, GATEWAY_CONFIGURE);

	put_bytes(out, GATEWAY_SETTINGS, settings.data, settings.len);
	if (!network->gateway.plugged)
		pins_encode(&network->pins, out);
	/* With room for the resets that may queue up behind it. */
	buf_reserve(out, network->authority.len + network->grants.len + grants.len + 4 * KIB);
	put_grants(network, settings, grants, out);
	frame_end(out, begun);
	network->gateway.reply_due = deadline_after_ms(REPLY_MS);
	send_or_lose(keeper);
}

void gateway_reset(struct keeper *keeper)
{
	struct gateway *gateway = &keeper->network.gateway;

	if (!gateway->plugged) /* so it has no connection */
		return;
	frame_put(&gateway->out, GATEWAY_RESET, (struct slice){0});
	send_or_lose(keeper);
}

struct pollfd gateway_watch(const struct gateway *gateway)
{
	return (struct pollfd){gateway->channel, POLLIN | (gateway->out.len ? POLLOUT : 0), 0};
}

static int nonsense(struct err *err)
{
	return err_set(err, EPROTO, "the network's gateway sent nonsense");
}

static int take_reply(struct keeper *keeper, const struct frame *frame, struct err *err)
{
	struct gateway *gateway = &keeper->network.gateway;
	int rc = frame->type == FRAME_OK ? 0 : frame_error(frame, err);

	if (!gateway->reply_due || (!rc && !gateway->plugged && gateway->tap < 0))
		return nonsense(err);
	if (rc && !gateway->plugged)
		return rc;
	gateway->reply_due = 0;
	network_configured(keeper, rc, err);
	return 0;
}

static int take_event(struct keeper *keeper, struct slice record, struct err *err)
{
	struct net_event event;

	if (net_event_decode(&event, record))
		return nonsense(err);
	network_note_event(keeper, &event);
	pins_note(&keeper->network.pins, &event, record);
	return 0;
}

/* An error ends the conversation. */
static int take_frame(struct keeper *keeper, const struct frame *frame, struct err *err)
{
	if (frame->type == GATEWAY_EVENT)
		return take_event(keeper, frame->payload, err);
	if (keeper->stage == STAGE_ENDING)
		return 0;
	if (frame->type == FRAME_OK || frame->type == FRAME_ERROR)
		return take_reply(keeper, frame, err);
	if (frame->type != GATEWAY_FAILED)
		return nonsense(err);
	return err_wrap(err, frame_error(&(struct frame){FRAME_ERROR, frame->payload}, err),
			"the network's gateway failed");
}

static int take_frames(struct keeper *keeper, struct err *err)
{
	struct buf *in = &keeper->network.gateway.in;
	struct frame frame;
	size_t taken = 0;
	int size;

	while ((size = frame_peek((struct slice){in->data + taken, in->len - taken},
				  GATEWAY_EVENT_MAX_BYTES, &frame)) > 0) {
		int rc = take_frame(keeper, &frame, err);

		if (rc)
			return rc;
		taken += (size_t)size;
	}
	buf_consume(in, taken);
	return size ? nonsense(err) : 0;
}

bool gateway_service(struct keeper *keeper)
{
	struct gateway *gateway = &keeper->network.gateway;
	struct err err;

	if (gateway->channel < 0)
		return false;
	send_some(gateway);

	uint8_t *room = buf_reserve(&gateway->in, READ_BYTES);
	ssize_t n = room ? receive_with_fd(gateway->channel, room, READ_BYTES, &gateway->tap) : 0;

	if (n == -EAGAIN)
		return false;
	gateway->in.len += n > 0 ? (size_t)n : 0;

	int rc = n > 0 ? take_frames(keeper, &err)
		       : err_set(&err, EPIPE, "the network's gateway ended unexpectedly");

	if (rc)
		lose_gateway(keeper, rc, &err);
	return !rc;
}

void gateway_timed_out(struct keeper *keeper)
{
	const struct gateway *gateway = &keeper->network.gateway;
	uint64_t due = gateway->reply_due;
	struct err err;

	/* The keeper may have been the slow one, as in a long checkpoint. */
	for (int i = 0; i < BACKLOG_READS && gateway_service(keeper); i++)
		continue;
	if (gateway->reply_due != due)
		return;
	lose_gateway(keeper, err_set(&err, ETIMEDOUT, "the network's gateway stopped answering"),
		     &err);
}

void gateway_finish(struct keeper *keeper)
{
	struct gateway *gateway = &keeper->network.gateway;

	if (gateway->channel < 0)
		return;

	uint64_t deadline = deadline_after_ms(EXIT_MS);

	gateway->reply_due = 0;
	gateway_dismiss(gateway);
	while (gateway->channel >= 0 && monotonic_ns() < deadline &&
	       !fd_wait(gateway->channel, POLLIN, deadline))
		gateway_service(keeper);
	gateway_close(gateway);
}
