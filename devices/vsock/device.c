#include <linux/virtio_ids.h>

#include "devices/vsock/stream.h"

/* Far from the ports that a guest would dial, and short of the one that means "any". */
#define FIRST_HOST_PORT (1U << 30)
#define LAST_HOST_PORT ((1U << 31) - 1)

/* Saved state. */
enum {
	VSOCK_NEXT_HOST_PORT = 1,
	VSOCK_RESETS = 2, /* port pairs: the resets that were owed, then every stream */
};

static struct vsock *vsock_of(const struct virtio_device *dev)
{
	return CONTAINER_OF(dev, struct vsock, dev);
}

/* What a guest wrote before it closed is delivered, whatever has become of the guest since. */
static void drop_unless_lingering(struct stream *stream)
{
	if (stream->state != STREAM_LINGERING)
		stream_free(stream);
}

static void reset(struct virtio_device *dev)
{
	stream_for_each(vsock_of(dev), drop_unless_lingering);
	buf_free(&vsock_of(dev)->resets);
}

static void serve(struct virtio_device *dev)
{
	const struct virtq *queue = dev->regs.queue;

	vsock_serve_transmit_queue(vsock_of(dev));
	vsock_serve_receive_queue(vsock_of(dev));
	/* The device is about to stop, and host peers should not wait for it. */
	if (queue[VSOCK_TRANSMIT_QUEUE].fault || queue[VSOCK_RECEIVE_QUEUE].fault)
		reset(dev);
}

static void save(const struct virtio_device *dev, struct buf *out)
{
	const struct vsock *vsock = vsock_of(dev);

	put_u64(out, VSOCK_NEXT_HOST_PORT, vsock->next_host_port);

	size_t list = put_begin(out, VSOCK_RESETS);

	buf_append(out, vsock->resets.data, vsock->resets.len);
	for (unsigned i = 0; i < VSOCK_BUCKETS; i++)
		for (struct stream *at = vsock->buckets[i]; at; at = at->next_in_bucket)
			if (at->state != STREAM_LINGERING)
				port_pair_append(out, at->ports);
	put_end(out, list);
}

static int load(struct virtio_device *dev, struct fields *in, struct err *err)
{
	struct vsock *vsock = vsock_of(dev);
	uint32_t port = get_u64_max(in, VSOCK_NEXT_HOST_PORT, LAST_HOST_PORT);
	struct slice pairs = get_bytes(in, VSOCK_RESETS);
	struct buf resets = {0};

	if (in->bad || port < FIRST_HOST_PORT || pairs.len % PORT_PAIR_BYTES ||
	    pairs.len / PORT_PAIR_BYTES > VSOCK_MAX_RESETS)
		return err_set(err, EINVAL, "its state is damaged");
	buf_append(&resets, pairs.data, pairs.len);
	if (resets.failed)
		return err_sys(err, ENOMEM, "cannot list its streams");
	reset(dev);
	memset(vsock->dials, 0, sizeof(vsock->dials));
	vsock->resets = resets;
	vsock->next_host_port = port;
	return 0;
}

static void fini(struct virtio_device *dev)
{
	struct vsock *vsock = vsock_of(dev);

	stream_for_each(vsock, stream_free);
	buf_free(&vsock->resets);
	loop_cancel(dev->env.loop, &vsock->poll);
	while (vsock->poll.busy)
		loop_run_once(dev->env.loop, 0);
	fd_close(&vsock->poll.fd);
}

static const struct virtio_ops vsock_ops = {
	.name = "vsock",
	.id = VIRTIO_ID_VSOCK,
	.queue_count = VSOCK_QUEUE_COUNT,
	.max_queue_size = VSOCK_QUEUE_SIZE,
	/* Not the receive queue, whose buffers owed resets are waiting for. */
	.passive_queues = 1 << VSOCK_EVENT_QUEUE,
	.serve = serve,
	.reset = reset,
	.save = save,
	.load = load,
	.fini = fini,
};

int virtio_vsock_create(struct virtio_device **out, const struct virtio_env *env,
			vsock_dial_fn *dial, void *context, struct err *err)
{
	int rc = virtio_create(out, sizeof(struct vsock), &vsock_ops, env, 0, err);

	if (rc)
		return rc;

	struct vsock *vsock = vsock_of(*out);

	vsock->dial = dial;
	vsock->context = context;
	vsock->poll.fd = -1;
	vsock->next_host_port = FIRST_HOST_PORT;
	store_le64(vsock->dev.config, VSOCK_GUEST_CID);
	return 0;
}

static struct port_pair unused_ports(struct vsock *vsock, uint32_t guest_port)
{
	struct port_pair ports = {.guest = guest_port};

	do {
		ports.host = vsock->next_host_port;
		vsock->next_host_port =
			ports.host == LAST_HOST_PORT ? FIRST_HOST_PORT : ports.host + 1;
	} while (stream_find(vsock, ports));
	return ports;
}

void virtio_vsock_connect(struct virtio_device *dev, int fd, uint32_t guest_port, bool announce)
{
	struct vsock *vsock = vsock_of(dev);
	struct stream *stream = NULL;

	if (virtio_live(dev))
		stream = stream_create(vsock, unused_ports(vsock, guest_port), STREAM_CONNECTING);
	if (!stream) {
		vsock_hang_up(fd);
		return;
	}
	if (!stream_attach(stream, fd)) {
		stream_free(stream);
		return;
	}
	stream->announce = announce;
	stream->owed_greeting = VIRTIO_VSOCK_OP_REQUEST;
	stream_schedule(stream);
	dev->known_idle = false;
	virtio_serve(dev);
}

static struct dial *find_dial(struct vsock *vsock, uint64_t token)
{
	for (unsigned i = 0; i < VSOCK_MAX_DIALS; i++)
		if (vsock->dials[i].token == token)
			return &vsock->dials[i];
	return NULL;
}

/* Only an answer frees the slot, so a guest that keeps giving up cannot flood the callback. */
void vsock_dial(struct vsock *vsock, struct port_pair ports, uint32_t guest_window)
{
	struct dial *dial = vsock->dial ? find_dial(vsock, 0) : NULL;
	struct stream *stream = dial ? stream_create(vsock, ports, STREAM_DIALLING) : NULL;

	if (!stream) {
		vsock_refuse(vsock, ports);
		return;
	}
	stream->guest_window = guest_window;
	*dial = (struct dial){++vsock->last_token, stream};
	vsock->dial(vsock->context, dial->token, ports.host);
}

void virtio_vsock_dialled(struct virtio_device *dev, uint64_t token, int fd)
{
	struct dial *dial = find_dial(vsock_of(dev), token);
	struct stream *stream = dial ? dial->stream : NULL;

	if (dial)
		*dial = (struct dial){0};
	if (!stream) {
		if (fd >= 0)
			vsock_hang_up(fd);
		return;
	}
	if (fd >= 0 && stream_attach(stream, fd)) {
		stream->state = STREAM_OPEN;
		stream->owed_greeting = VIRTIO_VSOCK_OP_RESPONSE;
		stream_schedule(stream);
	} else {
		stream_reset(stream);
	}
	virtio_serve(dev);
}
