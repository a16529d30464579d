#include <sys/socket.h>

#include "devices/vsock/stream.h"
#include "tests/fuzz/guest.h"

#define PEERS 4
#define FIRST_HOST_PORT (1U << 30)
#define GUEST_PORT 5

/* What the host does. Each starts with the u8 number of a peer. */
enum {
	STEP_CONNECT = STEP_DEVICE, /* u8 announce */
	STEP_ANSWER,                /* u8 refuse */
	STEP_SEND,                  /* u16 zeros to add, bytes */
	STEP_RECEIVE,
	STEP_SHUT, /* u8 how; 3 closes */
};

static int peers[PEERS];
static uint64_t tokens[VSOCK_MAX_DIALS];
static size_t dials, answers;

static void note_dial(void *context, uint64_t token, uint32_t port)
{
	(void)context;
	(void)port;
	tokens[dials++ % VSOCK_MAX_DIALS] = token;
}

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	return virtio_vsock_create(out, env, note_dial, NULL, err);
}

/* Returns the device's end, whose buffer is small so that a backlog soon forms. */
static int open_peer(int *peer)
{
	int pair[2];

	socket_pair(pair);
	setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
	fd_close(peer);
	*peer = pair[0];
	return pair[1];
}

static void take_step(struct virtio_device *dev, struct field step)
{
	static const uint8_t zeros[UINT16_MAX];
	int *peer = &peers[take(&step.value, 1) % PEERS];
	unsigned argument = take(&step.value, 2);

	if (step.tag == STEP_CONNECT) {
		virtio_vsock_connect(dev, open_peer(peer), GUEST_PORT, argument & 1);
	} else if (step.tag == STEP_ANSWER && answers < dials) {
		virtio_vsock_dialled(dev, tokens[answers++ % VSOCK_MAX_DIALS],
				     argument & 1 ? -1 : open_peer(peer));
	} else if (step.tag == STEP_SEND) {
		send_some(*peer, step.value);
		send_some(*peer, (struct slice){zeros, argument});
	} else if (step.tag == STEP_RECEIVE) {
		receive_all(*peer, NULL);
	} else if (step.tag == STEP_SHUT && shutdown(*peer, argument % 4)) {
		fd_close(peer);
	}
}

void fuzz_one(struct slice input)
{
	memset(peers, -1, sizeof(peers));
	dials = answers = 0;
	guest_run(&(struct fuzzed_device){create, take_step}, input);
	for (size_t i = 0; i < PEERS; i++) {
		uint8_t byte;

		/* No socket outlives the device. */
		receive_all(peers[i], NULL);
		check(recv(peers[i], &byte, 1, MSG_DONTWAIT) == 0 || errno != EAGAIN);
		fd_close(&peers[i]);
	}
}

static void put_packet(struct buf *script, uint16_t op, uint16_t len, uint32_t flags)
{
	const struct virtio_vsock_hdr header = {
		.src_cid = VSOCK_GUEST_CID,
		.dst_cid = VSOCK_HOST_CID,
		.src_port = GUEST_PORT,
		.dst_port = FIRST_HOST_PORT,
		.len = len,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.op = op,
		.flags = flags,
		.buf_alloc = 8 * KIB,
	};

	put_chain(script, VSOCK_TRANSMIT_QUEUE, &header, sizeof(header), len, 0);
	put_chain(script, VSOCK_RECEIVE_QUEUE, "", 0, 0, 512);
	put_run(script);
}

static void seed_stream(bool host_opens, uint16_t len)
{
	struct buf script = {0};

	put_start(&script);
	for (int i = 0; i < 4; i++)
		put_chain(&script, VSOCK_RECEIVE_QUEUE, "", 0, 0, 512);
	if (host_opens)
		put_u64(&script, STEP_CONNECT, 0x100);
	put_packet(&script, host_opens ? VIRTIO_VSOCK_OP_RESPONSE : VIRTIO_VSOCK_OP_REQUEST, 0, 0);
	put_u64(&script, STEP_ANSWER, 0);
	put_packet(&script, VIRTIO_VSOCK_OP_RW, len, 0);
	put_u64(&script, STEP_SEND, 700 << 8);
	put_packet(&script, VIRTIO_VSOCK_OP_CREDIT_REQUEST, 0, 0);
	put_u64(&script, STEP_RECEIVE, 0);
	put_packet(&script, VIRTIO_VSOCK_OP_SHUTDOWN, 0, VIRTIO_VSOCK_SHUTDOWN_SEND);
	put_u64(&script, STEP_SHUT, SHUT_WR << 8);
	put_run(&script);
	guest_seed(&script);
}

void fuzz_seeds(void)
{
	seed_stream(true, 10);
	seed_stream(false, 60000);
}
