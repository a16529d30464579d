/* virtio-blk over a struct disk. */
#pragma once

#include "devices/virtio/virtio.h"
#include "vmm/hw/disk.h"

/* The guest has been given an I/O error because the host's I/O failed with this positive errno. */
typedef void blk_io_error_fn(void *context, int error);

/* Borrows `disk`, which is read-only if it has no write_fd now. `serial` is cut at 20 bytes. */
MUST_CHECK int virtio_blk_create(struct virtio_device **out, const struct virtio_env *env,
				 struct disk *disk, const char *serial, struct err *err);
/* `io_error` runs on the I/O thread for every failure, and a guest can repeat them at will. */
void virtio_blk_on_io_error(struct virtio_device *dev, blk_io_error_fn *io_error, void *context);

/*
 * Limits reads and writes together, with a burst of 100 ms; 0 lifts the limit. Every request costs
 * at least 4 KiB. Requests that are held back stay in the queue, so a pause does not wait for them.
 * It may be called at any time, and is not part of the saved state.
 */
void virtio_blk_set_rate(struct virtio_device *dev, uint64_t bytes_per_second);
/* Makes one limit hold for both disks together. Give them the same rate. */
void virtio_blk_share_rate(struct virtio_device *dev, struct virtio_device *other);
/*
 * `began` runs on the I/O thread when the limit begins to hold requests back. It does not run again
 * until the guest has let the whole burst build up, so at most ten times a second.
 */
void virtio_blk_on_throttle(struct virtio_device *dev, void (*began)(void *context), void *context);

/* Since the device was created. */
struct blk_counters {
	uint64_t read_bytes, written_bytes;
	uint64_t throttled; /* times it began to hold requests back */
};

struct blk_counters virtio_blk_counters(const struct virtio_device *dev);
/* Tells the guest if the disk has grown, also since the state that was loaded. */
void virtio_blk_announce_size(struct virtio_device *dev);
