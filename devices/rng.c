#include "devices/rng.h"

#include <linux/virtio_ids.h>

#include "devices/virtio/device.h"

#define QUEUE_SIZE 16

static uint32_t fill(struct virtio_device *dev, struct virtq_chain *chain)
{
	uint8_t bytes[RNG_MAX_REQUEST_BYTES];
	uint32_t len = min_u64(chain->writable.len, sizeof(bytes));

	random_bytes(bytes, len);
	iov_write(dev->env.ram, &chain->writable, bytes, len);
	return len;
}

static void serve(struct virtio_device *dev)
{
	virtio_serve_each(dev, 0, QUEUE_SIZE, fill);
}

static const struct virtio_ops rng_ops = {
	.name = "entropy",
	.id = VIRTIO_ID_RNG,
	.queue_count = 1,
	.max_queue_size = QUEUE_SIZE,
	.serve = serve,
};

int virtio_rng_create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	return virtio_create(out, sizeof(struct virtio_device), &rng_ops, env, 0, err);
}
