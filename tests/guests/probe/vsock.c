/* A virtio-vsock driver (virtio 1.2, sections 2.7, 4.2 and 5.10) that listens on the agent's port.
 */
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <linux/virtio_vsock.h>

#include "tests/guests/probe/probe.h"

#define HOST_CID 2
#define GUEST_CID 3
#define DIALLING_PORT 1024
#define QUEUE_SIZE 8
#define MAX_STREAMS 32

#define REGISTER(name) vsock_registers[VIRTIO_MMIO_##name / sizeof(uint32_t)]

enum {
	RECEIVE,
	TRANSMIT,
	QUEUE_COUNT
};

/* Descriptor N always stands for packet N, and the device returns them in order. */
static struct queue {
	_Alignas(16) struct vring_desc descriptor[QUEUE_SIZE];
	struct {
		uint16_t flags, index, ring[QUEUE_SIZE], used_event;
	} available;
	struct {
		uint16_t flags, index;
		struct vring_used_elem ring[QUEUE_SIZE];
		uint16_t available_event;
	} used;
	struct packet {
		struct virtio_vsock_hdr header;
		uint8_t payload[PROBE_MAX_REPLY_BYTES];
	} packet[QUEUE_SIZE];
} queues[QUEUE_COUNT];

static struct stream {
	bool open, answered, host_has_finished;
	uint32_t host_port;
	uint32_t consumed, consumed_told, sent, host_consumed, host_window;
	struct buf in, out;
} streams[MAX_STREAMS];

/* Apart from the streams, so that looking for one touches few pages. */
static struct {
	uint8_t out[PROBE_MAX_REPLY_BYTES], in[PROBE_MAX_REQUEST_BYTES];
} storage[MAX_STREAMS];

static uint16_t received, received_at_kick;
static bool owes_kick;

static uint16_t used_index(const struct queue *queue)
{
	return __atomic_load_n(&queue->used.index, __ATOMIC_ACQUIRE);
}

static void offer_next(struct queue *queue)
{
	__atomic_store_n(&queue->available.index, queue->available.index + 1, __ATOMIC_RELEASE);
}

/* One kick serves every queue. */
static void kick(void)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	REGISTER(QUEUE_NOTIFY) = TRANSMIT;
	received_at_kick = received;
	owes_kick = false;
}

static void transmit(struct virtio_vsock_hdr header, const uint8_t *payload)
{
	struct queue *queue = &queues[TRANSMIT];
	unsigned slot = queue->available.index % QUEUE_SIZE;

	while ((uint16_t)(queue->available.index - used_index(queue)) == QUEUE_SIZE)
		kick();
	header.src_cid = GUEST_CID;
	header.dst_cid = HOST_CID;
	header.type = VIRTIO_VSOCK_TYPE_STREAM;
	header.buf_alloc = PROBE_MAX_REQUEST_BYTES;
	queue->packet[slot].header = header;
	if (header.len)
		memcpy(queue->packet[slot].payload, payload, header.len);
	queue->descriptor[slot].len = sizeof(header) + header.len;
	offer_next(queue);
	owes_kick = true;
}

/* Sends the first `len` bytes of the stream's output. */
static void transmit_for(struct stream *stream, uint16_t op, uint32_t len)
{
	transmit((struct virtio_vsock_hdr){.src_port = AGENT_PORT,
					   .dst_port = stream->host_port,
					   .op = op,
					   .len = len,
					   .fwd_cnt = stream->consumed},
		 stream->out.data);
	buf_consume(&stream->out, len);
	stream->sent += len;
	stream->consumed_told = stream->consumed;
	stream->open = op != VIRTIO_VSOCK_OP_RST;
}

/* What follows the last request, such as stdin, is discarded. */
static bool take_input(struct stream *stream)
{
	struct frame request;
	int len = stream->answered
			  ? (int)stream->in.len
			  : frame_peek(buf_slice(&stream->in),
				       PROBE_MAX_REQUEST_BYTES - FRAME_HEADER_BYTES, &request);

	if (len < 0) {
		frame_put_error(&stream->out, len, "the probe guest cannot read this request");
		stream->answered = true;
	} else if (len) {
		stream->answered = stream->answered || !probe_answer(&request, &stream->out);
		buf_consume(&stream->in, (size_t)len);
		stream->consumed += (uint32_t)len;
	}
	return len;
}

static void advance(struct stream *stream)
{
	do {
		uint32_t in_flight = stream->sent - stream->host_consumed;
		uint32_t credit = stream->host_window - min_u64(in_flight, stream->host_window);

		if (credit && stream->out.len)
			transmit_for(stream, VIRTIO_VSOCK_OP_RW, min_u64(credit, stream->out.len));
	} while (!stream->out.len && take_input(stream));

	if (stream->in.failed || (stream->host_has_finished && !stream->out.len))
		transmit_for(stream, VIRTIO_VSOCK_OP_RST, 0);
	else if (stream->consumed != stream->consumed_told)
		transmit_for(stream, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
}

static struct stream *find_stream(const struct virtio_vsock_hdr *header)
{
	struct stream *unused = NULL;

	if (header->dst_port != AGENT_PORT)
		return NULL;
	for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++) {
		if (stream->open && stream->host_port == header->src_port)
			return stream;
		if (!stream->open && !unused)
			unused = stream;
	}
	if (!unused || header->op != VIRTIO_VSOCK_OP_REQUEST)
		return NULL;
	*unused = (struct stream){
		.host_port = header->src_port,
		.in = {.data = storage[unused - streams].in, .capacity = sizeof(storage->in)},
		.out = {.data = storage[unused - streams].out, .capacity = sizeof(storage->out)},
	};
	transmit_for(unused, VIRTIO_VSOCK_OP_RESPONSE, 0);
	return unused;
}

static void take_packet(const struct packet *packet)
{
	const struct virtio_vsock_hdr *header = &packet->header;
	struct stream *stream = find_stream(header);

	/* After a restore or a rollback, the device sends one for each stream that was open. */
	if (header->op == VIRTIO_VSOCK_OP_RST) {
		if (stream)
			stream->open = false;
		return;
	}
	if (!stream) {
		transmit((struct virtio_vsock_hdr){.src_port = header->dst_port,
						   .dst_port = header->src_port,
						   .op = VIRTIO_VSOCK_OP_RST},
			 NULL);
		return;
	}
	stream->host_window = header->buf_alloc;
	stream->host_consumed = header->fwd_cnt;
	if (header->op == VIRTIO_VSOCK_OP_RW)
		buf_append(&stream->in, packet->payload, header->len);
	if (header->op == VIRTIO_VSOCK_OP_CREDIT_REQUEST)
		transmit_for(stream, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
	if (header->op == VIRTIO_VSOCK_OP_SHUTDOWN) {
		stream->host_has_finished |= header->flags & VIRTIO_VSOCK_SHUTDOWN_SEND;
		if (header->flags & VIRTIO_VSOCK_SHUTDOWN_RCV)
			stream->out.len = 0;
	}
	advance(stream);
}

void probe_serve(void)
{
	struct queue *queue = &queues[RECEIVE];

	/* The same three exits as Linux's driver makes. */
	REGISTER(INTERRUPT_ACK) = REGISTER(INTERRUPT_STATUS);
	interrupt_end();
	while (received != used_index(queue)) {
		take_packet(&queue->packet[received++ % QUEUE_SIZE]);
		offer_next(queue);
		/* The device may have run out of buffers. */
		if (owes_kick || (uint16_t)(received - received_at_kick) == QUEUE_SIZE / 2)
			kick();
	}
}

static void set_up_queue(unsigned index, uint16_t flags)
{
	struct queue *queue = &queues[index];

	for (uint16_t slot = 0; slot < QUEUE_SIZE; slot++) {
		queue->descriptor[slot] = (struct vring_desc){
			.addr = (uintptr_t)&queue->packet[slot],
			.len = sizeof(struct packet),
			.flags = flags,
		};
		queue->available.ring[slot] = slot;
	}
	REGISTER(QUEUE_SEL) = index;
	REGISTER(QUEUE_NUM) = QUEUE_SIZE;
	REGISTER(QUEUE_DESC_LOW) = (uintptr_t)queue->descriptor;
	REGISTER(QUEUE_AVAIL_LOW) = (uintptr_t)&queue->available;
	REGISTER(QUEUE_USED_LOW) = (uintptr_t)&queue->used;
	REGISTER(QUEUE_READY) = 1;
}

void probe_start(void)
{
	uint32_t status = 0;

	interrupt_enable();
	REGISTER(STATUS) = status |= VIRTIO_CONFIG_S_ACKNOWLEDGE;
	REGISTER(STATUS) = status |= VIRTIO_CONFIG_S_DRIVER;
	REGISTER(DRIVER_FEATURES_SEL) = VIRTIO_F_VERSION_1 / 32;
	REGISTER(DRIVER_FEATURES) = 1U << VIRTIO_F_VERSION_1 % 32;
	REGISTER(STATUS) = status |= VIRTIO_CONFIG_S_FEATURES_OK;
	set_up_queue(RECEIVE, VRING_DESC_F_WRITE);
	set_up_queue(TRANSMIT, 0);
	queues[RECEIVE].available.index = QUEUE_SIZE;
	queues[TRANSMIT].available.flags = VRING_AVAIL_F_NO_INTERRUPT;
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	REGISTER(STATUS) = status | VIRTIO_CONFIG_S_DRIVER_OK;
	transmit((struct virtio_vsock_hdr){.src_port = DIALLING_PORT,
					   .dst_port = AGENT_READY_PORT,
					   .op = VIRTIO_VSOCK_OP_REQUEST},
		 NULL);
	kick();
}
