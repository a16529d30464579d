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
