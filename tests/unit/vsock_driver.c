#include "tests/unit/vsock_driver.h"

#include <sys/socket.h>

#define HEADER_BYTES ((uint32_t)sizeof(struct virtio_vsock_hdr))
#define RX_BUFFER_BYTES 4096
#define TX_SLOTS 16
#define TX_SLOT_BYTES (GUEST_MAX_PAYLOAD + PAGE_BYTES)

struct vsock_rig guest;
static struct rig *const rig = &guest.rig;

static void record_dial(void *context, uint64_t token, uint32_t host_port)
{
	struct vsock_rig *record = context;

	record->dials++;
	record->last_token = token;
	record->last_port = host_port;
}

void vsock_recreate(void)
{
	struct err err;

	virtio_destroy(rig->dev);
	assert_int_equal(virtio_vsock_create(&rig->dev, &rig->env, record_dial, &guest, &err), 0);
}

int vsock_set_up(void **state)
{
	(void)state;
	guest = (struct vsock_rig){0};
	rig_open(rig, 8);
	vsock_recreate();
	rig_start(rig, 0);
	guest.tx_buffers = guest_alloc(rig, TX_SLOTS * TX_SLOT_BYTES);
	guest.rx_buffers = guest_alloc(rig, RING_MAX_SIZE * RX_BUFFER_BYTES) + 100;
	guest_post_buffers();
	rig_settle(rig);
	return 0;
}

int vsock_tear_down(void **state)
{
	(void)state;
	rig_close(rig);
	return 0;
}

static uint16_t next_head(unsigned queue)
{
	const struct ring *ring = &rig->driver.ring[queue];

	return ring->free_heads[ring->free_count - 1];
}

/* Buffers come whole, as Linux posts them, or cut within the header and within the payload. */
void guest_post_buffers(void)
{
	while (rig->driver.ring[RX_QUEUE].free_count) {
		uint16_t head = next_head(RX_QUEUE);
		uint64_t at = guest.rx_buffers + (uint64_t)head * RX_BUFFER_BYTES;
		const struct buffer whole = {at, RX_BUFFER_BYTES, true};
		const struct buffer cut[] = {{at, 10, true},
					     {at + 10, 90, true},
					     {at + 100, RX_BUFFER_BYTES - 100, true}};

		ring_add(rig, RX_QUEUE, head % 2 ? cut : &whole, head % 2 ? ARRAY_LEN(cut) : 1);
	}
	ring_kick(rig, RX_QUEUE);
}

struct virtio_vsock_hdr guest_header(const struct link *link, uint16_t op)
{
	return (struct virtio_vsock_hdr){
		.src_cid = VSOCK_GUEST_CID,
		.dst_cid = 2,
		.src_port = link->guest_port,
		.dst_port = link->host_port,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.op = op,
		.buf_alloc = link->window,
		.fwd_cnt = (uint32_t)link->consumed,
	};
}

void guest_send_raw(struct virtio_vsock_hdr header, uint64_t offset, uint32_t payload_len)
{
	static uint8_t payload[GUEST_MAX_PAYLOAD];
	const struct ring *ring = &rig->driver.ring[TX_QUEUE];
	struct used used;

	if (ring->size - ring->free_count == TX_SLOTS) {
		rig_settle(rig);
		while (ring_take(rig, TX_QUEUE, &used))
			assert_int_equal(used.len, 0);
		assert_int_equal(ring->free_count, ring->size);
	}

	uint64_t at = guest.tx_buffers + (ring->size - ring->free_count) * TX_SLOT_BYTES;
	uint32_t first = HEADER_BYTES + payload_len / 3;
	const struct buffer chain[] = {{at, 20, false},
				       {at + 20, first - 20, false},
				       {at + first, HEADER_BYTES + payload_len - first, false}};

	fill_pattern(payload, offset, payload_len);
	guest_write(rig, at, &header, HEADER_BYTES);
	guest_write(rig, at + HEADER_BYTES, payload, payload_len);
	ring_add(rig, TX_QUEUE, chain, ARRAY_LEN(chain));
	ring_kick(rig, TX_QUEUE);
}

void guest_send(const struct link *link, uint16_t op, uint32_t flags)
{
	struct virtio_vsock_hdr header = guest_header(link, op);

	header.flags = flags;
	guest_send_raw(header, 0, 0);
}

void guest_send_data(struct link *link, uint32_t len)
{
	while (len) {
		struct virtio_vsock_hdr header = guest_header(link, VIRTIO_VSOCK_OP_RW);

		header.len = min_u64(len, GUEST_MAX_PAYLOAD);
		guest_send_raw(header, link->sent, header.len);
		link->sent += header.len;
		len -= header.len;
	}
}

uint32_t guest_credit(const struct link *link)
{
	return min_u64(link->window, link->device_window) -
	       ((uint32_t)link->sent - link->device_consumed);
}

bool guest_receive(struct packet *packet)
{
	struct used used;

	if (!ring_take(rig, RX_QUEUE, &used)) {
		guest_post_buffers();
		rig_settle(rig);
		if (!ring_take(rig, RX_QUEUE, &used))
			return false;
	}

	const uint8_t *bytes = guest_bytes(
		rig, guest.rx_buffers + (uint64_t)used.head * RX_BUFFER_BYTES, used.len);

	assert_in_range(used.len, HEADER_BYTES, RX_BUFFER_BYTES);
	memcpy(&packet->header, bytes, HEADER_BYTES);
	packet->payload = bytes + HEADER_BYTES;
	assert_int_equal(packet->header.len, used.len - HEADER_BYTES);
	assert_int_equal(packet->header.src_cid, 2);
	assert_int_equal(packet->header.dst_cid, VSOCK_GUEST_CID);
	return true;
}

void link_absorb(struct link *link, const struct packet *packet)
{
	assert_int_equal(packet->header.src_port, link->host_port);
	assert_int_equal(packet->header.dst_port, link->guest_port);
	assert_pattern(packet->payload, link->received, packet->header.len);
	link->received += packet->header.len;
	assert_in_range(link->received - link->consumed, 0, link->window);
	link->device_window = packet->header.buf_alloc;
	link->device_consumed = packet->header.fwd_cnt;
}

struct packet guest_expect(struct link *link, uint16_t op)
{
	struct packet packet = {0};

	assert_true(guest_receive(&packet));
	assert_int_equal(packet.header.op, op);
	link_absorb(link, &packet);
	return packet;
}

void guest_expect_nothing(void)
{
	struct packet packet;

	if (guest_receive(&packet))
		fail_msg("an unexpected packet came, with operation %u", packet.header.op);
}

int socket_for_device(int *peer)
{
	const int buffer_bytes = 64 * KIB; /* less than a window, whatever the host's default */
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	for (int i = 0; i < 2; i++)
		setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
	*peer = pair[0];
	return pair[1];
}

struct link host_ask(bool announce)
{
	struct link link = {.guest_port = GUEST_PORT, .window = GUEST_WINDOW};

	virtio_vsock_connect(rig->dev, socket_for_device(&link.peer), GUEST_PORT, announce);
	return link;
}

void guest_take_request(struct link *link)
{
	struct packet packet = {0};

	assert_true(guest_receive(&packet));
	assert_int_equal(packet.header.op, VIRTIO_VSOCK_OP_REQUEST);
	link->host_port = packet.header.src_port;
	link_absorb(link, &packet);
}

struct link link_open(void)
{
	struct link link = host_ask(false);

	guest_take_request(&link);
	guest_send(&link, VIRTIO_VSOCK_OP_RESPONSE, 0);
	rig_settle(rig);
	return link;
}

static uint8_t peer_buffer[128 * KIB];

size_t peer_write(const struct link *link, uint64_t *offset, size_t len)
{
	len = min_u64(len, sizeof(peer_buffer));
	fill_pattern(peer_buffer, *offset, len);

	ssize_t sent = send(link->peer, peer_buffer, len, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0) {
		assert_int_equal(errno, EAGAIN);
		return 0;
	}
	*offset += (size_t)sent;
	return (size_t)sent;
}

size_t peer_read(const struct link *link, uint64_t *offset, size_t len)
{
	ssize_t got =
		recv(link->peer, peer_buffer, min_u64(len, sizeof(peer_buffer)), MSG_DONTWAIT);

	if (got < 0) {
		assert_int_equal(errno, EAGAIN);
		return 0;
	}
	assert_pattern(peer_buffer, *offset, (size_t)got);
	*offset += (size_t)got;
	return (size_t)got;
}

bool peer_at_end(const struct link *link)
{
	return !recv(link->peer, peer_buffer, 1, MSG_DONTWAIT | MSG_PEEK);
}
