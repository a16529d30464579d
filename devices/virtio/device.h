/* What a device implements, and what it may call. The loop's lock guards all of it. */
#pragma once

#include <stdatomic.h>

#include "devices/virtio/queue.h"
#include "devices/virtio/virtio.h"
#include "vmm/base/fields.h"
#include "vmm/base/log.h"

#define VIRTIO_MAX_QUEUES 3
#define VIRTIO_CONFIG_BYTES 64
#define VIRTIO_FEATURE(bit) (1ULL << (bit))

/* Only `serve` is required. */
struct virtio_ops {
	const char *name;
	uint32_t id;
	unsigned queue_count, max_queue_size;
	/* A bit for each queue whose waiting chains never give `serve` work to do after a load. */
	unsigned passive_queues;

	/* Does a bounded share of what is queued. Called only while the device is running. */
	void (*serve)(struct virtio_device *dev);
	/* The driver has reset the drained device. On a vCPU thread, so it submits nothing. */
	void (*reset)(struct virtio_device *dev);
	/* On a vCPU thread. */
	void (*write_config)(struct virtio_device *dev, const struct bus_access *access);
	void (*save)(const struct virtio_device *dev, struct buf *out);
	/* Changes nothing unless it succeeds. */
	int (*load)(struct virtio_device *dev, struct fields *in, struct err *err);
	/* Releases what the drained device holds, apart from its own memory. */
	void (*fini)(struct virtio_device *dev);
};

/* All that a reset clears. */
struct virtio_registers {
	uint8_t status;
	uint64_t features; /* the driver's choice */
	uint32_t device_features_select, driver_features_select, queue_select;
	struct virtq queue[VIRTIO_MAX_QUEUES];
};

/* The first member of each device. */
struct virtio_device {
	const struct virtio_ops *ops;
	struct virtio_env env;
	uint64_t offered_features;
	uint8_t config[VIRTIO_CONFIG_BYTES];
	uint32_t config_generation;
	struct virtio_registers regs;
	atomic_uint interrupt_status; /* vCPUs read and acknowledge it without the lock */

	bool paused, closing;
	/* Set by a load that left nothing to serve, so that resuming need not fault the rings in.
	 */
	bool known_idle;
	unsigned in_flight;
	unsigned resets_waiting;
	pthread_cond_t drained;
	struct loop_op kick;
	struct log_limit log;
};

/* Allocates a paused device of `size` zeroed bytes, which offers `features` and the rings' own. */
MUST_CHECK int virtio_create(struct virtio_device **out, size_t size, const struct virtio_ops *ops,
			     const struct virtio_env *env, uint64_t features, struct err *err);

/* Whether a driver has set the device up, and neither of them has given up since. */
bool virtio_live(const struct virtio_device *dev);
/* Whether it is live and may take new work. */
bool virtio_running(const struct virtio_device *dev);

/* Serves the queues if the device is running, publishes what was pushed, and interrupts. */
void virtio_serve(struct virtio_device *dev);
/* Has `serve` called again, once the rest of the loop has had a turn. */
void virtio_yield(struct virtio_device *dev);

/* Finishes a chain at once, and returns how many bytes it wrote. */
typedef uint32_t virtio_chain_fn(struct virtio_device *dev, struct virtq_chain *chain);
/* All that `serve` need do for a queue whose requests never wait. Yields after `budget` chains. */
void virtio_serve_each(struct virtio_device *dev, unsigned queue, unsigned budget,
		       virtio_chain_fn *finish);

/* These bracket I/O that a checkpoint or a reset must wait for. Call virtio_serve after the end. */
void virtio_io_begin(struct virtio_device *dev);
void virtio_io_end(struct virtio_device *dev);

void virtio_config_changed(struct virtio_device *dev);
/* Stops the device until the driver resets it. */
void virtio_fail(struct virtio_device *dev, const char *reason);

/* The transport's rules, which hold for a driver's writes and for saved state alike. */
bool virtio_status_in_order(uint8_t status);
bool virtio_features_acceptable(const struct virtio_device *dev, uint64_t features);
