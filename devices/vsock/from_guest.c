/* The transmit queue: packets from the guest. */
#include "devices/vsock/stream.h"

/* The payloads of consecutive packets of one stream, which go to its socket in one call. */
struct gather {
	struct stream *stream;
	struct iov_list data;
};

static void flush(struct gather *gather)
{
	if (!gather->stream)
		return;
	if (stream_write(gather->stream, gather->data))
		stream_schedule(gather->stream);
	else
		stream_reset(gather->stream);
	*gather = (struct gather){.data.iov = gather->data.iov};
}

static bool continues(const struct gather *gather, struct port_pair ports,
		      const struct iov_list *payload)
{
	return gather->stream && gather->stream->ports.host == ports.host &&
	       gather->stream->ports.guest == ports.guest &&
	       gather->data.count + payload->count <= VIRTQ_MAX_SEGMENTS &&
	       gather->data.len < VSOCK_WINDOW_BYTES;
}

/* The packet handlers return false when the stream must be reset. */
static bool take_data(struct gather *gather, struct stream *stream, uint32_t len,
		      const struct iov_list *payload)
{
	struct iov_list *data = &gather->data;

	if (len > payload->len || len > VSOCK_WINDOW_BYTES ||
	    stream->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND)
		return false;
	if (len) {
		gather->stream = stream;
		data->count += iov_slice(payload, 0, len, data->iov + data->count);
		data->len += len;
	}
	return true;
}

static bool take_control(struct stream *stream, uint16_t op, uint32_t flags)
{
	if (stream->state == STREAM_CONNECTING && op == VIRTIO_VSOCK_OP_RESPONSE &&
	    !stream->owed_greeting) {
		stream->state = STREAM_OPEN;
		return !stream->announce || stream_announce(stream);
	}
	if (stream->state != STREAM_OPEN)
		return false;
	switch (op) {
	case VIRTIO_VSOCK_OP_SHUTDOWN:
		flags &= VSOCK_SHUTDOWN_BOTH;
		/* A reset is also the proper answer to a full close. */
		if ((stream->guest_shutdown | flags) == VSOCK_SHUTDOWN_BOTH)
			return false;
		stream_guest_shut(stream, flags);
		return true;
	case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
		stream->owes_credit = true;
		return true;
	default:
		return op == VIRTIO_VSOCK_OP_CREDIT_UPDATE;
	}
}

static void take_packet(struct vsock *vsock, struct gather *gather, struct iov_list *packet)
{
	struct virtio_vsock_hdr header;

	if (!iov_take(packet, &header, sizeof(header)) ||
	    le64toh(header.src_cid) != VSOCK_GUEST_CID || le64toh(header.dst_cid) != VSOCK_HOST_CID)
		return;

	struct port_pair ports = {le32toh(header.dst_port), le32toh(header.src_port)};
	uint16_t op = le16toh(header.op);
	bool is_stream = le16toh(header.type) == VIRTIO_VSOCK_TYPE_STREAM;

	if (op != VIRTIO_VSOCK_OP_RW || !continues(gather, ports, packet))
		flush(gather);

	struct stream *stream = is_stream ? stream_find(vsock, ports) : NULL;

	if (op == VIRTIO_VSOCK_OP_RST) {
		if (stream)
			stream_end(stream);
		return;
	}
	if (!stream) {
		if (is_stream && op == VIRTIO_VSOCK_OP_REQUEST)
			vsock_dial(vsock, ports, le32toh(header.buf_alloc));
		else
			vsock_refuse(vsock, ports);
		return;
	}
	stream->guest_window = le32toh(header.buf_alloc);
	stream->guest_consumed = le32toh(header.fwd_cnt);
	if (op == VIRTIO_VSOCK_OP_RW && stream->state == STREAM_OPEN
		    ? take_data(gather, stream, le32toh(header.len), packet)
		    : take_control(stream, op, le32toh(header.flags))) {
		stream_schedule(stream);
		return;
	}
	/* Earlier packets still count, and sending them may itself reset the stream. */
	flush(gather);
	stream = stream_find(vsock, ports);
	if (stream)
		stream_reset(stream);
}

void vsock_serve_transmit_queue(struct vsock *vsock)
{
	struct virtq *queue = &vsock->dev.regs.queue[VSOCK_TRANSMIT_QUEUE];
	struct iovec storage[VIRTQ_MAX_SEGMENTS], gathered[VIRTQ_MAX_SEGMENTS];
	struct gather gather = {.data.iov = gathered};
	struct virtq_chain chain;
	unsigned taken = 0;

	/* Pushing a gathered chain is safe: nothing is published until after the flush. */
	for (; taken < VSOCK_QUEUE_SIZE && virtq_pop(queue, &chain, storage); taken++) {
		take_packet(vsock, &gather, &chain.readable);
		virtq_push(queue, chain.head, 0);
	}
	flush(&gather);
	if (taken == VSOCK_QUEUE_SIZE)
		virtio_yield(&vsock->dev);
}
