#include "devices/vsock/stream.h"

#include <stdlib.h>

static unsigned bucket_of(struct port_pair ports)
{
	return (ports.host + ports.guest) % VSOCK_BUCKETS;
}

static size_t resets_reserved(const struct vsock *vsock)
{
	return vsock->resets.len / PORT_PAIR_BYTES + vsock->stream_count;
}

void port_pair_append(struct buf *out, struct port_pair ports)
{
	uint8_t bytes[PORT_PAIR_BYTES];

	store_le32(bytes, ports.host);
	store_le32(bytes + 4, ports.guest);
	buf_append(out, bytes, sizeof(bytes));
}

static void owe_reset(struct vsock *vsock, struct port_pair ports)
{
	port_pair_append(&vsock->resets, ports);
	if (vsock->resets.failed)
		virtio_fail(&vsock->dev, "the host is out of memory");
}

/* Holding the transmit queue instead could deadlock with a driver that waits for it to move. */
void vsock_refuse(struct vsock *vsock, struct port_pair ports)
{
	if (resets_reserved(vsock) < VSOCK_MAX_RESETS / 2)
		owe_reset(vsock, ports);
}

struct stream *stream_create(struct vsock *vsock, struct port_pair ports, enum stream_state state)
{
	if (vsock->stream_count == VSOCK_MAX_STREAMS || resets_reserved(vsock) >= VSOCK_MAX_RESETS)
		return NULL;

	struct stream **bucket = &vsock->buckets[bucket_of(ports)];
	struct stream *stream = malloc(sizeof(*stream));

	if (!stream)
		return NULL;
	*stream = (struct stream){
		.vsock = vsock,
		.next_in_bucket = *bucket,
		.ports = ports,
		.state = state,
		.fd = -1,
		.batch = 1,
	};
	*bucket = stream;
	vsock->stream_count++;
	return stream;
}

struct stream *stream_find(const struct vsock *vsock, struct port_pair ports)
{
	struct stream *stream = vsock->buckets[bucket_of(ports)];

	while (stream && (stream->ports.host != ports.host || stream->ports.guest != ports.guest ||
			  stream->state == STREAM_LINGERING))
		stream = stream->next_in_bucket;
	return stream;
}

void stream_for_each(struct vsock *vsock, void (*visit)(struct stream *stream))
{
	for (unsigned i = 0; i < VSOCK_BUCKETS && vsock->stream_count; i++) {
		for (struct stream *stream = vsock->buckets[i], *next; stream; stream = next) {
			next = stream->next_in_bucket;
			visit(stream);
		}
	}
}

static void unschedule(struct stream *stream)
{
	struct vsock *vsock = stream->vsock;
	struct stream **link = &vsock->first_waiting, *previous = NULL;

	if (!stream->waiting)
		return;
	for (; *link != stream; link = &previous->next_waiting)
		previous = *link;
	*link = stream->next_waiting;
	if (vsock->last_waiting == stream)
		vsock->last_waiting = previous;
	stream->waiting = false;
}

void stream_free(struct stream *stream)
{
	struct vsock *vsock = stream->vsock;
	struct stream **link = &vsock->buckets[bucket_of(stream->ports)];

	while (*link != stream)
		link = &(*link)->next_in_bucket;
	*link = stream->next_in_bucket;
	vsock->stream_count--;
	unschedule(stream);
	for (unsigned i = 0; stream->state == STREAM_DIALLING && i < VSOCK_MAX_DIALS; i++)
		if (vsock->dials[i].stream == stream)
			vsock->dials[i].stream = NULL;
	stream_detach(stream);
	free(stream->backlog);
	free(stream);
}

void stream_end(struct stream *stream)
{
	if (!stream->backlog_len) {
		stream_free(stream);
		return;
	}
	stream->state = STREAM_LINGERING;
	unschedule(stream);
	stream_guest_shut(stream, VSOCK_SHUTDOWN_BOTH);
}

void stream_reset(struct stream *stream)
{
	owe_reset(stream->vsock, stream->ports);
	stream_end(stream);
}

uint32_t stream_guest_credit(const struct stream *stream)
{
	uint32_t unconsumed = stream->sent - stream->guest_consumed;

	return unconsumed < stream->guest_window ? stream->guest_window - unconsumed : 0;
}

/* Linux keeps within the smaller of the two windows, so that one decides when it needs news. */
static bool credit_is_stale(const struct stream *stream)
{
	uint32_t untold = stream->consumed - stream->consumed_told;

	return untold && untold >= min_u64(VSOCK_WINDOW_BYTES, stream->guest_window) / 2;
}

static bool has_news(struct stream *stream)
{
	if (stream->state != STREAM_OPEN)
		return stream->state == STREAM_CONNECTING && stream->owed_greeting;

	bool has_credit = stream_guest_credit(stream);

	if (!has_credit)
		stream_check_end(stream);
	stream->owes_credit |= credit_is_stale(stream);
	return stream->owed_greeting || stream->owes_credit || (stream->readable && has_credit) ||
	       stream->host_shutdown != stream->host_shutdown_told;
}

void stream_schedule(struct stream *stream)
{
	struct vsock *vsock = stream->vsock;

	if (!has_news(stream) || stream->waiting)
		return;
	stream->waiting = true;
	stream->next_waiting = NULL;
	if (vsock->last_waiting)
		vsock->last_waiting->next_waiting = stream;
	else
		vsock->first_waiting = stream;
	vsock->last_waiting = stream;
}

struct stream *stream_next_waiting(struct vsock *vsock)
{
	struct stream *stream = vsock->first_waiting;

	if (stream)
		unschedule(stream);
	return stream;
}
