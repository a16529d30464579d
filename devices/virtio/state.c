/*
 * The saved state of a virtio device. Every later release must load it: tags keep their meaning,
 * new ones are optional, and the version changes only when an older reader would go wrong.
 */
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "devices/virtio/device.h"

#define STATE_FORMAT 1

enum {
	STATE_VERSION = 1,
	STATE_DEVICE_ID = 2,
	STATE_STATUS = 3,
	STATE_FEATURES = 4, /* the driver's choice */
	STATE_DEVICE_FEATURES_SELECT = 5,
	STATE_DRIVER_FEATURES_SELECT = 6,
	STATE_QUEUE_SELECT = 7,
	STATE_INTERRUPT_STATUS = 8,
	STATE_CONFIG_GENERATION = 9,
	STATE_QUEUE = 10,  /* a list of records, in the order of the queues */
	STATE_IDLE = 11,   /* optional: no request was waiting */
	STATE_DEVICE = 12, /* a record with the device's own tags */
};

enum {
	QUEUE_SIZE = 1,
	QUEUE_DESCRIPTORS = 2,
	QUEUE_AVAILABLE = 3,
	QUEUE_USED = 4,
	QUEUE_READY = 5,
	QUEUE_POSITION = 6, /* of both rings: a drained device has returned all that it took */
};

static void save_queue(const struct virtq *queue, struct buf *out)
{
	size_t record = put_begin(out, STATE_QUEUE);

	put_u64(out, QUEUE_SIZE, queue->config.size);
	put_u64(out, QUEUE_DESCRIPTORS, queue->config.descriptors.value);
	put_u64(out, QUEUE_AVAILABLE, queue->config.available.value);
	put_u64(out, QUEUE_USED, queue->config.used.value);
	put_u64(out, QUEUE_READY, queue->config.ready);
	put_u64(out, QUEUE_POSITION, queue->next_used);
	put_end(out, record);
}

void virtio_save(const struct virtio_device *dev, struct buf *out)
{
	const struct virtio_registers *regs = &dev->regs;
	bool idle = true;

	put_u64(out, STATE_VERSION, STATE_FORMAT);
	put_u64(out, STATE_DEVICE_ID, dev->ops->id);
	put_u64(out, STATE_STATUS, regs->status);
	put_u64(out, STATE_FEATURES, regs->features);
	put_u64(out, STATE_DEVICE_FEATURES_SELECT, regs->device_features_select);
	put_u64(out, STATE_DRIVER_FEATURES_SELECT, regs->driver_features_select);
	put_u64(out, STATE_QUEUE_SELECT, regs->queue_select);
	put_u64(out, STATE_INTERRUPT_STATUS, atomic_load(&dev->interrupt_status));
	put_u64(out, STATE_CONFIG_GENERATION, dev->config_generation);
	for (unsigned i = 0; i < dev->ops->queue_count; i++) {
		save_queue(&regs->queue[i], out);
		idle &= dev->ops->passive_queues >> i & 1 || virtq_idle(&regs->queue[i]);
	}
	put_u64(out, STATE_IDLE, idle);

	size_t record = put_begin(out, STATE_DEVICE);

	if (dev->ops->save)
		dev->ops->save(dev, out);
	put_end(out, record);
}

static bool parse_queue(const struct virtio_device *dev, const struct virtio_registers *regs,
			struct slice record, struct virtq *queue)
{
	struct fields in = fields_of(record);
	uint16_t position = get_u64_max(&in, QUEUE_POSITION, UINT16_MAX);

	queue->config = (struct virtq_config){
		.size = get_u64_max(&in, QUEUE_SIZE, UINT32_MAX),
		.descriptors = {get_u64(&in, QUEUE_DESCRIPTORS)},
		.available = {get_u64(&in, QUEUE_AVAILABLE)},
		.used = {get_u64(&in, QUEUE_USED)},
		.ready = get_u64_max(&in, QUEUE_READY, 1),
	};
	if (in.bad)
		return false;
	if (!queue->config.ready || !(regs->status & VIRTIO_CONFIG_S_DRIVER_OK))
		return true;
	/* A guest that set up a bad queue has a stopped device, and can still be restored. */
	return virtq_start(queue, dev->env.ram, dev->ops->max_queue_size, regs->features,
			   position) ||
	       regs->status & VIRTIO_CONFIG_S_NEEDS_RESET;
}

/* Sets in->bad for anything that a driver could not have brought about. */
static void parse_registers(const struct virtio_device *dev, struct fields *in,
			    struct virtio_registers *regs)
{
	struct slice rest = in->all, record;
	unsigned count = 0;

	*regs = (struct virtio_registers){
		.status = get_u64_max(in, STATE_STATUS, UINT8_MAX),
		.features = get_u64(in, STATE_FEATURES),
		.device_features_select = get_u64_max(in, STATE_DEVICE_FEATURES_SELECT, UINT32_MAX),
		.driver_features_select = get_u64_max(in, STATE_DRIVER_FEATURES_SELECT, UINT32_MAX),
		.queue_select = get_u64_max(in, STATE_QUEUE_SELECT, UINT32_MAX),
	};
	in->bad |= !virtio_status_in_order(regs->status);
	for (; field_next_tagged(&rest, STATE_QUEUE, &record); count++)
		in->bad |= count >= dev->ops->queue_count ||
			   !parse_queue(dev, regs, record, &regs->queue[count]);
	in->bad |= count != dev->ops->queue_count;
}

static int load(struct virtio_device *dev, struct fields *in, struct err *err)
{
	struct virtio_registers regs;

	if (get_u64(in, STATE_VERSION) > STATE_FORMAT)
		return err_set(err, ENOTSUP, "its state is from a later release (upgrade vmm)");
	if (get_u64(in, STATE_DEVICE_ID) != dev->ops->id && !in->bad)
		return err_set(err, EINVAL, "the state is of another kind of device");
	parse_registers(dev, in, &regs);

	unsigned interrupts = get_u64_max(in, STATE_INTERRUPT_STATUS,
					  VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG);
	uint32_t generation = get_u64_max(in, STATE_CONFIG_GENERATION, UINT32_MAX);
	bool idle = get_u64_or(in, STATE_IDLE, false);
	struct fields own = fields_of(get_bytes(in, STATE_DEVICE));

	if (in->bad || own.bad)
		return err_set(err, EINVAL, "its state is damaged");
	if (regs.status & VIRTIO_CONFIG_S_FEATURES_OK &&
	    !virtio_features_acceptable(dev, regs.features))
		return err_set(err, ENOTSUP, "the guest uses features %#llx, and it offers %#llx",
			       (unsigned long long)regs.features,
			       (unsigned long long)dev->offered_features);

	int rc = dev->ops->load ? dev->ops->load(dev, &own, err) : 0;

	if (rc)
		return rc;
	dev->regs = regs;
	dev->config_generation = generation;
	atomic_store(&dev->interrupt_status, interrupts);
	dev->known_idle = idle;
	return 0;
}

int virtio_load(struct virtio_device *dev, struct slice state, struct err *err)
{
	struct fields in = fields_of(state);
	int rc = load(dev, &in, err);

	return rc ? err_wrap(err, rc, "cannot restore the %s device", dev->ops->name) : 0;
}
