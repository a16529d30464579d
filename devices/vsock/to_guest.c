/* The receive queue: packets for the guest. Resets go first, and then streams take turns. */
#include "devices/vsock/stream.h"

#define MAX_PAYLOAD_BYTES (64 * KIB)
/* The most that one read, and so one turn of a stream, may fill. */
#define BATCH_BUFFERS 32
#define BATCH_BYTES (128 * KIB)
#define BATCH_SEGMENTS (VIRTQ_MAX_SEGMENTS + 2 * BATCH_BUFFERS)

/* One pass over the queue. */
struct pass {
	struct vsock *vsock;
	struct virtq *queue;
	unsigned budget; /* buffers that it may still use */
	struct iovec storage[BATCH_SEGMENTS];
};

/* Buffers that one read will fill, behind the room for their headers. */
struct batch {
	unsigned count;
	struct virtq_chain buffer[BATCH_BUFFERS];
	uint32_t capacity[BATCH_BUFFERS];
	struct iov_list payload;
};

static struct virtio_vsock_hdr header_for(struct port_pair ports, uint16_t op)
{
	return (struct virtio_vsock_hdr){
		.src_cid = htole64(VSOCK_HOST_CID),
		.dst_cid = htole64(VSOCK_GUEST_CID),
		.src_port = htole32(ports.host),
		.dst_port = htole32(ports.guest),
		.type = htole16(VIRTIO_VSOCK_TYPE_STREAM),
		.op = htole16(op),
	};
}

static void deliver(struct pass *pass, const struct virtq_chain *buffer,
		    const struct virtio_vsock_hdr *header)
{
	uint32_t len = VSOCK_HEADER_BYTES + le32toh(header->len);

	iov_write(pass->vsock->dev.env.ram, &buffer->writable, header, VSOCK_HEADER_BYTES);
	iov_mark_dirty(pass->vsock->dev.env.ram, &buffer->writable, len);
	virtq_push(pass->queue, buffer->head, len);
	pass->budget--;
}

/* Every packet of a stream also brings the guest's credit up to date. */
static void deliver_for_stream(struct pass *pass, const struct virtq_chain *buffer,
			       struct stream *stream, uint16_t op, uint32_t len)
{
	struct virtio_vsock_hdr header = header_for(stream->ports, op);

	header.len = htole32(len);
	header.flags = htole32(op == VIRTIO_VSOCK_OP_SHUTDOWN ? stream->host_shutdown : 0);
	header.buf_alloc = htole32(VSOCK_WINDOW_BYTES);
	header.fwd_cnt = htole32(stream->consumed);
	deliver(pass, buffer, &header);
	stream->sent += len;
	stream->consumed_told = stream->consumed;
	stream->owes_credit = false;
}

/* Takes a buffer with room for a header and a byte, and returns smaller ones empty. */
static bool take_buffer(struct pass *pass, struct virtq_chain *buffer)
{
	for (; pass->budget && virtq_pop(pass->queue, buffer, pass->storage); pass->budget--) {
		if (buffer->writable.len > VSOCK_HEADER_BYTES)
			return true;
		virtq_push(pass->queue, buffer->head, 0);
	}
	return false;
}

/* Adds buffers after the first, for as long as there is credit and the last read suggests a use. */
static void grow_batch(struct pass *pass, struct batch *batch, const struct stream *stream)
{
	uint32_t wanted = min_u64(stream_guest_credit(stream), BATCH_BYTES);
	unsigned limit = min_u64(stream->batch, pass->budget);
	struct iov_list *payload = &batch->payload;

	for (;;) {
		const struct iov_list *room = &batch->buffer[batch->count].writable;
		struct iovec *unused = room->iov + room->count;
		uint32_t len = min_u64(min_u64(room->len - VSOCK_HEADER_BYTES, MAX_PAYLOAD_BYTES),
				       wanted - payload->len);

		payload->count +=
			iov_slice(room, VSOCK_HEADER_BYTES, len, payload->iov + payload->count);
		payload->len += len;
		batch->capacity[batch->count++] = len;
		if (batch->count == limit || payload->len == wanted ||
		    pass->storage + BATCH_SEGMENTS - unused < VIRTQ_MAX_SEGMENTS ||
		    !virtq_pop(pass->queue, &batch->buffer[batch->count], unused))
			return;
		if (batch->buffer[batch->count].writable.len <= VSOCK_HEADER_BYTES) {
			virtq_unpop(pass->queue, 1);
			return;
		}
	}
}

static void send_data(struct pass *pass, struct stream *stream, const struct virtq_chain *first)
{
	struct iovec segments[BATCH_SEGMENTS];
	struct batch batch;
	unsigned used = 0;

	batch.count = 0;
	batch.buffer[0] = *first;
	batch.payload = (struct iov_list){.iov = segments};
	grow_batch(pass, &batch, stream);

	uint32_t got = stream_read(stream, batch.payload);

	for (uint32_t left = got, len; left; left -= len, used++) {
		len = min_u64(left, batch.capacity[used]);
		deliver_for_stream(pass, &batch.buffer[used], stream, VIRTIO_VSOCK_OP_RW, len);
	}
	virtq_unpop(pass->queue, batch.count - used);
	/* Short messages should not pay for walking buffers that they leave empty. */
	stream->batch = min_u64(got == batch.payload.len ? 8 * used : used + 1, BATCH_BUFFERS);
}

static void take_turn(struct pass *pass, struct stream *stream, const struct virtq_chain *buffer)
{
	bool can_read = stream->readable && stream_guest_credit(stream);
	/* Reading on to the end first lets one packet tell the guest of a full close. */
	bool end_is_near = can_read && stream->input_finite;

	if (stream->owed_greeting) {
		deliver_for_stream(pass, buffer, stream, stream->owed_greeting, 0);
		stream->owed_greeting = 0;
	} else if (stream->host_shutdown != stream->host_shutdown_told && !end_is_near) {
		deliver_for_stream(pass, buffer, stream, VIRTIO_VSOCK_OP_SHUTDOWN, 0);
		stream->host_shutdown_told = stream->host_shutdown;
	} else if (can_read) {
		send_data(pass, stream, buffer);
	} else if (stream->owes_credit) {
		deliver_for_stream(pass, buffer, stream, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
	} else {
		virtq_unpop(pass->queue, 1);
	}
	/* The guest answers a full close with a reset, but there is no need to wait for it. */
	if (stream->host_shutdown_told == VSOCK_SHUTDOWN_BOTH)
		stream_end(stream);
	else
		stream_schedule(stream);
}

static void send_resets(struct pass *pass)
{
	struct buf *resets = &pass->vsock->resets;
	struct virtq_chain buffer;
	size_t done = 0;

	for (; done < resets->len && take_buffer(pass, &buffer); done += PORT_PAIR_BYTES) {
		const uint8_t *pair = resets->data + done;
		struct virtio_vsock_hdr header =
			header_for((struct port_pair){load_le32(pair), load_le32(pair + 4)},
				   VIRTIO_VSOCK_OP_RST);

		deliver(pass, &buffer, &header);
	}
	buf_consume(resets, done);
}

void vsock_serve_receive_queue(struct vsock *vsock)
{
	struct virtq_chain buffer;
	struct pass pass;

	pass.vsock = vsock;
	pass.queue = &vsock->dev.regs.queue[VSOCK_RECEIVE_QUEUE];
	pass.budget = VSOCK_QUEUE_SIZE;
	send_resets(&pass);
	while (!vsock->resets.len && vsock->first_waiting && take_buffer(&pass, &buffer))
		take_turn(&pass, stream_next_waiting(vsock), &buffer);
	if (!pass.budget)
		virtio_yield(&vsock->dev);
}
