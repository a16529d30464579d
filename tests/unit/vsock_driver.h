/* The guest's side of vsock for tests, on top of the virtio driver. */
#pragma once

#include <linux/virtio_vsock.h>

#include "devices/vsock.h"
#include "tests/unit/virtio_driver.h"

#define GUEST_PORT 52
#define GUEST_WINDOW (256 * 1024)
#define GUEST_MAX_PAYLOAD (64 * 1024)
#define RX_QUEUE 0
#define TX_QUEUE 1
#define SHUTDOWN_BOTH (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND)

/* Both ends of a stream: the guest's counters, and the host peer's socket, which does not block. */
struct link {
	uint32_t host_port, guest_port;
	uint32_t window, device_window, device_consumed;
	uint64_t sent, received, consumed;
	int peer;
};

struct packet {
	struct virtio_vsock_hdr header;
	const uint8_t *payload; /* until the next packet is taken */
};

struct vsock_rig {
	struct rig rig;
	uint64_t rx_buffers, tx_buffers;
	/* The calls of the dial callback. */
	unsigned dials;
	uint64_t last_token;
	uint32_t last_port;
};

extern struct vsock_rig guest;

/* Fixtures: a live device whose receive queue is full of buffers. */
int vsock_set_up(void **state);
int vsock_tear_down(void **state);
#define VSOCK_TEST(name) cmocka_unit_test_setup_teardown(name, vsock_set_up, vsock_tear_down)

/* Replaces the device with a new, paused one. */
void vsock_recreate(void);
void guest_post_buffers(void);

struct virtio_vsock_hdr guest_header(const struct link *link, uint16_t op);
/* Queues and kicks, with `payload_len` bytes of the pattern from `offset` on. */
void guest_send_raw(struct virtio_vsock_hdr header, uint64_t offset, uint32_t payload_len);
void guest_send(const struct link *link, uint16_t op, uint32_t flags);
void guest_send_data(struct link *link, uint32_t len);
uint32_t guest_credit(const struct link *link);

/* Settles if there is no packet yet. Its buffer is posted again only when the queue runs dry. */
bool guest_receive(struct packet *packet);
/* Checks that the packet is for `link` and holds the next bytes of the pattern, and counts it. */
void link_absorb(struct link *link, const struct packet *packet);
struct packet guest_expect(struct link *link, uint16_t op);
void guest_expect_nothing(void);

/* Returns the end for the device, and sets *peer. */
int socket_for_device(int *peer);
/* The host asks, and nothing is taken from the receive queue. */
struct link host_ask(bool announce);
/* The guest takes the request. */
void guest_take_request(struct link *link);
struct link link_open(void);

/* Up to `len` bytes of the pattern. Both advance *offset and return how many bytes moved. */
size_t peer_write(const struct link *link, uint64_t *offset, size_t len);
size_t peer_read(const struct link *link, uint64_t *offset, size_t len);
bool peer_at_end(const struct link *link);
