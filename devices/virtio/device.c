/* The lifecycle that all virtio devices share, and the path from a kick to an interrupt. */
#include "devices/virtio/device.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <stdlib.h>

static void kicked(struct loop_op *op, int result)
{
	struct virtio_device *dev = CONTAINER_OF(op, struct virtio_device, kick);

	if (dev->closing)
		return;
	if (result < 0 && result != -EINTR && result != -EAGAIN) {
		virtio_fail(dev, "its eventfd cannot be read");
		return;
	}
	dev->known_idle = false;
	loop_submit(dev->env.loop, op);
	virtio_serve(dev);
}

int virtio_create(struct virtio_device **out, size_t size, const struct virtio_ops *ops,
		  const struct virtio_env *env, uint64_t features, struct err *err)
{
	struct virtio_device *dev = calloc(1, size);

	if (!dev)
		return err_sys(err, ENOMEM, "cannot create the %s device", ops->name);
	dev->ops = ops;
	dev->env = *env;
	dev->offered_features = features | VIRTIO_FEATURE(VIRTIO_F_VERSION_1) |
				VIRTIO_FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |
				VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX);
	dev->paused = true;
	pthread_cond_init(&dev->drained, NULL);
	dev->kick = (struct loop_op){.kind = LOOP_EVENT, .fd = env->kick_fd, .done = kicked};
	loop_submit(env->loop, &dev->kick);
	*out = dev;
	return 0;
}

void virtio_destroy(struct virtio_device *dev)
{
	if (!dev)
		return;
	dev->paused = dev->closing = true;
	loop_cancel(dev->env.loop, &dev->kick);
	while (dev->kick.busy || dev->in_flight)
		loop_run_once(dev->env.loop, 0);
	if (dev->ops->fini)
		dev->ops->fini(dev);
	pthread_cond_destroy(&dev->drained);
	free(dev);
}

bool virtio_live(const struct virtio_device *dev)
{
	const uint8_t stopped = VIRTIO_CONFIG_S_NEEDS_RESET | VIRTIO_CONFIG_S_FAILED;

	return dev->regs.status & VIRTIO_CONFIG_S_DRIVER_OK && !(dev->regs.status & stopped);
}

bool virtio_running(const struct virtio_device *dev)
{
	return virtio_live(dev) && !dev->paused && !dev->resets_waiting;
}

/* While paused the cause is only recorded: an edge could land after the controller was saved. */
static void interrupt(struct virtio_device *dev, unsigned cause)
{
	atomic_fetch_or(&dev->interrupt_status, cause);
	if (!dev->paused)
		irq_raise(dev->env.irq);
}

void virtio_config_changed(struct virtio_device *dev)
{
	dev->config_generation++;
	if (dev->regs.status & VIRTIO_CONFIG_S_DRIVER_OK)
		interrupt(dev, VIRTIO_MMIO_INT_CONFIG);
}

void virtio_fail(struct virtio_device *dev, const char *reason)
{
	if (dev->regs.status & VIRTIO_CONFIG_S_NEEDS_RESET)
		return;
	log_limited(&dev->log, "the %s device has stopped until the guest resets it: %s",
		    dev->ops->name, reason);
	dev->regs.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	virtio_config_changed(dev);
}

void virtio_serve(struct virtio_device *dev)
{
	bool wanted = false;

	if (virtio_running(dev))
		dev->ops->serve(dev);
	for (unsigned i = 0; i < dev->ops->queue_count; i++) {
		struct virtq *queue = &dev->regs.queue[i];

		wanted |= virtq_publish(queue);
		if (queue->fault)
			virtio_fail(dev, queue->fault);
	}
	if (wanted)
		interrupt(dev, VIRTIO_MMIO_INT_VRING);
}

void virtio_yield(struct virtio_device *dev)
{
	fd_signal(dev->env.kick_fd);
}

void virtio_serve_each(struct virtio_device *dev, unsigned index, unsigned budget,
		       virtio_chain_fn *finish)
{
	struct virtq *queue = &dev->regs.queue[index];
	struct iovec storage[VIRTQ_MAX_SEGMENTS];
	struct virtq_chain chain;

	for (; budget; budget--) {
		if (!virtq_pop(queue, &chain, storage))
			return;
		virtq_push(queue, chain.head, finish(dev, &chain));
	}
	virtio_yield(dev);
}

void virtio_io_begin(struct virtio_device *dev)
{
	dev->in_flight++;
}

void virtio_io_end(struct virtio_device *dev)
{
	if (!--dev->in_flight && dev->resets_waiting)
		pthread_cond_broadcast(&dev->drained);
}

void virtio_pause(struct virtio_device *dev)
{
	dev->paused = true;
}

bool virtio_drained(const struct virtio_device *dev)
{
	return !dev->in_flight;
}

void virtio_resume(struct virtio_device *dev)
{
	dev->paused = false;
	/* Unacknowledged means that the edge may never have reached the guest. */
	if (atomic_load(&dev->interrupt_status))
		irq_raise(dev->env.irq);
	if (!dev->known_idle)
		virtio_serve(dev);
	dev->known_idle = false;
}
