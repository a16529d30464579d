/* The transport's registers and saved state. The device counts on being served only when live. */
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "tests/fuzz/guest.h"

#define QUEUES 2
#define QUEUE_SIZE 8

static uint32_t return_empty(struct virtio_device *dev, struct virtq_chain *chain)
{
	check(chain->head < dev->ops->max_queue_size);
	return 0;
}

static void serve(struct virtio_device *dev)
{
	check(virtio_running(dev) && virtio_status_in_order(dev->regs.status));
	check(virtio_features_acceptable(dev, dev->regs.features));
	for (unsigned queue = 0; queue < QUEUES; queue++)
		virtio_serve_each(dev, queue, QUEUE_SIZE, return_empty);
}

static void write_config(struct virtio_device *dev, const struct bus_access *access)
{
	check(range_fits(access->offset, access->width, sizeof(dev->config)));
	virtio_config_changed(dev);
}

static int create(struct virtio_device **out, const struct virtio_env *env, struct err *err)
{
	static const struct virtio_ops ops = {.name = "test",
					      .id = 1,
					      .queue_count = QUEUES,
					      .max_queue_size = QUEUE_SIZE,
					      .serve = serve,
					      .write_config = write_config};

	return virtio_create(out, sizeof(**out), &ops, env, 1, err);
}

void fuzz_one(struct slice input)
{
	guest_run(&(struct fuzzed_device){create, NULL}, input);
}

void fuzz_seeds(void)
{
	struct buf script = {0};

	put_driver_start(&script, QUEUES, QUEUE_SIZE, VIRTIO_FEATURE(VIRTIO_F_VERSION_1));
	put_chain(&script, 0, "x", 1, 0, 1);
	put_run(&script);
	put_mmio(&script, VIRTIO_MMIO_INTERRUPT_STATUS, false, 0);
	put_mmio(&script, VIRTIO_MMIO_INTERRUPT_ACK, true, 1);
	put_mmio(&script, VIRTIO_MMIO_CONFIG, true, 1);
	guest_seed(&script);
}
