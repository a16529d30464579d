/* The virtio-mmio registers (virtio 1.2, section 4.2.2). All of this runs on vCPU threads. */
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "devices/virtio/device.h"

#define MAGIC 0x74726976 /* "virt" */
#define TRANSPORT_VERSION 2
#define VENDOR 0x006d6d76 /* "vmm" */

/* Section 3.1.1: the driver sets these in this order. */
enum {
	STAGE_SEEN = VIRTIO_CONFIG_S_ACKNOWLEDGE,
	STAGE_FEATURES = STAGE_SEEN | VIRTIO_CONFIG_S_DRIVER,
	STAGE_QUEUES = STAGE_FEATURES | VIRTIO_CONFIG_S_FEATURES_OK,
	STAGE_LIVE = STAGE_QUEUES | VIRTIO_CONFIG_S_DRIVER_OK,
};

bool virtio_status_in_order(uint8_t status)
{
	uint8_t stage = status & ~(VIRTIO_CONFIG_S_NEEDS_RESET | VIRTIO_CONFIG_S_FAILED);

	return !stage || stage == STAGE_SEEN || stage == STAGE_FEATURES || stage == STAGE_QUEUES ||
	       stage == STAGE_LIVE;
}

bool virtio_features_acceptable(const struct virtio_device *dev, uint64_t features)
{
	return features & VIRTIO_FEATURE(VIRTIO_F_VERSION_1) &&
	       !(features & ~dev->offered_features);
}

static struct virtq *selected_queue(struct virtio_device *dev)
{
	uint32_t index = dev->regs.queue_select;

	return index < dev->ops->queue_count ? &dev->regs.queue[index] : NULL;
}

static void set_half(uint64_t *whole, bool high, uint32_t value)
{
	*whole = high ? (uint32_t)*whole | (uint64_t)value << 32 : *whole >> 32 << 32 | value;
}

/* The driver may reuse its buffers as soon as this write returns, so I/O has to end first. */
static void reset(struct virtio_device *dev)
{
	dev->resets_waiting++;
	while (dev->in_flight)
		loop_wait(dev->env.loop, &dev->drained);
	dev->resets_waiting--;
	if (dev->ops->reset)
		dev->ops->reset(dev);
	dev->regs = (struct virtio_registers){0};
	atomic_store(&dev->interrupt_status, 0);
}

static void activate(struct virtio_device *dev)
{
	for (unsigned i = 0; i < dev->ops->queue_count; i++) {
		struct virtq *queue = &dev->regs.queue[i];

		if (queue->config.ready &&
		    !virtq_start(queue, dev->env.ram, dev->ops->max_queue_size, dev->regs.features,
				 0))
			virtio_fail(dev, queue->fault);
	}
	/* The driver may have queued buffers already. */
	virtio_yield(dev);
}

static void write_status(struct virtio_device *dev, uint32_t value)
{
	if (!value) {
		reset(dev);
		return;
	}

	uint8_t before = dev->regs.status;
	uint8_t after =
		(value & ~VIRTIO_CONFIG_S_NEEDS_RESET) | (before & VIRTIO_CONFIG_S_NEEDS_RESET);
	uint8_t added = after & ~before;

	if (value > UINT8_MAX || before & ~after || before & VIRTIO_CONFIG_S_FAILED ||
	    !virtio_status_in_order(after))
		return;
	if (added & VIRTIO_CONFIG_S_FEATURES_OK &&
	    !virtio_features_acceptable(dev, dev->regs.features))
		return;
	if (added & VIRTIO_CONFIG_S_DRIVER_OK && before != STAGE_QUEUES)
		return;
	dev->regs.status = after;
	if (added & VIRTIO_CONFIG_S_DRIVER_OK)
		activate(dev);
}

static void write_queue_register(struct virtio_device *dev, uint64_t offset, uint32_t value)
{
	struct virtq *queue = selected_queue(dev);

	if (!queue || dev->regs.status != STAGE_QUEUES)
		return;

	struct virtq_config *config = &queue->config;

	if (offset == VIRTIO_MMIO_QUEUE_READY)
		config->ready = value == 1;
	if (config->ready)
		return;
	switch (offset) {
	case VIRTIO_MMIO_QUEUE_NUM:
		config->size = value;
		break;
	case VIRTIO_MMIO_QUEUE_DESC_LOW:
	case VIRTIO_MMIO_QUEUE_DESC_HIGH:
		set_half(&config->descriptors.value, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
	case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
		set_half(&config->available.value, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_USED_LOW:
	case VIRTIO_MMIO_QUEUE_USED_HIGH:
		set_half(&config->used.value, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
		break;
	default:
		break;
	}
}

static void write_register(struct virtio_device *dev, uint64_t offset, uint32_t value)
{
	struct virtio_registers *regs = &dev->regs;

	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
		regs->device_features_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
		regs->driver_features_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES:
		if (regs->status == STAGE_FEATURES && regs->driver_features_select < 2)
			set_half(&regs->features, regs->driver_features_select, value);
		break;
	case VIRTIO_MMIO_QUEUE_SEL:
		regs->queue_select = value;
		break;
	case VIRTIO_MMIO_STATUS:
		write_status(dev, value);
		break;
	default:
		write_queue_register(dev, offset, value);
	}
}

static uint32_t read_register(struct virtio_device *dev, uint64_t offset)
{
	const struct virtq *queue = selected_queue(dev);
	uint32_t half = dev->regs.device_features_select;

	switch (offset) {
	case VIRTIO_MMIO_MAGIC_VALUE:
		return MAGIC;
	case VIRTIO_MMIO_VERSION:
		return TRANSPORT_VERSION;
	case VIRTIO_MMIO_DEVICE_ID:
		return dev->ops->id;
	case VIRTIO_MMIO_VENDOR_ID:
		return VENDOR;
	case VIRTIO_MMIO_DEVICE_FEATURES:
		return half < 2 ? (uint32_t)(dev->offered_features >> (32 * half)) : 0;
	case VIRTIO_MMIO_QUEUE_NUM_MAX:
		return queue ? dev->ops->max_queue_size : 0;
	case VIRTIO_MMIO_QUEUE_READY:
		return queue && queue->config.ready;
	case VIRTIO_MMIO_STATUS:
		return dev->regs.status;
	case VIRTIO_MMIO_SHM_LEN_LOW:
	case VIRTIO_MMIO_SHM_LEN_HIGH:
	case VIRTIO_MMIO_SHM_BASE_LOW:
	case VIRTIO_MMIO_SHM_BASE_HIGH:
		return UINT32_MAX; /* no such region */
	case VIRTIO_MMIO_CONFIG_GENERATION:
		return dev->config_generation;
	default:
		return 0;
	}
}

static void access_config(struct virtio_device *dev, struct bus_access *access)
{
	struct bus_access inner = *access;
	uint8_t bytes[8] = {0};

	inner.offset -= VIRTIO_MMIO_CONFIG;
	if (!range_fits(inner.offset, inner.width, sizeof(dev->config)))
		return;
	if (!access->write) {
		memcpy(bytes, dev->config + inner.offset, inner.width);
		access->value = load_le64(bytes);
	} else if (dev->ops->write_config) {
		dev->ops->write_config(dev, &inner);
	}
}

/* Every interrupt comes through here, so it must not wait for a busy I/O thread. */
static bool access_without_lock(struct virtio_device *dev, struct bus_access *access)
{
	if (access->offset == VIRTIO_MMIO_INTERRUPT_STATUS && !access->write)
		access->value = atomic_load(&dev->interrupt_status);
	else if (access->offset == VIRTIO_MMIO_INTERRUPT_ACK && access->write)
		atomic_fetch_and(&dev->interrupt_status, ~(uint32_t)access->value);
	else if (access->offset == VIRTIO_NOTIFY_OFFSET && access->write)
		fd_signal(dev->env.kick_fd);
	else
		return false;
	return true;
}

void virtio_mmio_handle(void *device, struct bus_access *access)
{
	struct virtio_device *dev = device;
	bool is_register = access->offset < VIRTIO_MMIO_CONFIG;

	if (is_register && (access->width != 4 || access_without_lock(dev, access)))
		return;
	loop_lock(dev->env.loop);
	if (!is_register)
		access_config(dev, access);
	else if (access->write)
		write_register(dev, access->offset, (uint32_t)access->value);
	else
		access->value = read_register(dev, access->offset);
	loop_unlock(dev->env.loop);
}
