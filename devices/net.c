#include "devices/net.h"

#include <linux/virtio_ids.h>
#include <linux/virtio_net.h>

#include "devices/virtio/device.h"

#define QUEUE_SIZE 256
#define CONFIG_MAC offsetof(struct virtio_net_config, mac)

/* A snapshot freezes what the driver accepted, so this is all that a tap can ever make use of. */
#define FEATURES                                                                                   \
	(VIRTIO_FEATURE(VIRTIO_NET_F_MAC) | VIRTIO_FEATURE(VIRTIO_NET_F_STATUS) |                  \
	 VIRTIO_FEATURE(VIRTIO_NET_F_CSUM) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_CSUM) |             \
	 VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO4) | VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO6) |         \
	 VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO4) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO6) |       \
	 VIRTIO_FEATURE(VIRTIO_NET_F_MRG_RXBUF))

enum {
	RECEIVE_QUEUE,
	TRANSMIT_QUEUE,
	QUEUE_COUNT
};

/* Saved state. */
enum {
	NET_MAC = 1
};

static uint32_t drop(struct virtio_device *dev, struct virtq_chain *frame)
{
	(void)dev;
	(void)frame;
	return 0;
}

static void serve(struct virtio_device *dev)
{
	virtio_serve_each(dev, TRANSMIT_QUEUE, QUEUE_SIZE, drop);
}

static void save(const struct virtio_device *dev, struct buf *out)
{
	put_bytes(out, NET_MAC, dev->config + CONFIG_MAC, NET_MAC_BYTES);
}

static int load(struct virtio_device *dev, struct fields *in, struct err *err)
{
	uint8_t mac[NET_MAC_BYTES];

	get_exact(in, NET_MAC, mac, sizeof(mac));
	if (in->bad)
		return err_set(err, EINVAL, "its state is damaged");
	memcpy(dev->config + CONFIG_MAC, mac, sizeof(mac));
	return 0;
}

static const struct virtio_ops net_ops = {
	.name = "network",
	.id = VIRTIO_ID_NET,
	.queue_count = QUEUE_COUNT,
	.max_queue_size = QUEUE_SIZE,
	.passive_queues = 1 << RECEIVE_QUEUE,
	.serve = serve,
	.save = save,
	.load = load,
};

int virtio_net_create(struct virtio_device **out, const struct virtio_env *env,
		      const uint8_t mac[NET_MAC_BYTES], struct err *err)
{
	int rc = virtio_create(out, sizeof(struct virtio_device), &net_ops, env, FEATURES, err);

	if (!rc)
		memcpy((*out)->config + CONFIG_MAC, mac, NET_MAC_BYTES);
	return rc;
}
