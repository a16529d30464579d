/*
 * What the monitor sees of any virtio device: a virtio-mmio (version 2) register window and a
 * lifecycle. Everything here and in the device headers is for the I/O thread, except
 * virtio_mmio_handle.
 */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/loop.h"
#include "vmm/hw/bus.h"
#include "vmm/hw/irq.h"
#include "vmm/hw/ram.h"

#define VIRTIO_MMIO_BYTES 0x200
#define VIRTIO_NOTIFY_OFFSET 0x50

struct virtio_device;

/* All borrowed until virtio_destroy. */
struct virtio_env {
	struct loop *loop;
	struct ram *ram;
	struct irq_line irq;
	/* An eventfd for writes of any value at VIRTIO_NOTIFY_OFFSET. It rescans every queue. */
	int kick_fd;
};

/*
 * The bus_handler_fn, for vCPU threads; `device` is the struct virtio_device. A reset waits for
 * I/O in flight, so the loop must keep running for as long as any vCPU does.
 */
void virtio_mmio_handle(void *device, struct bus_access *access);

/* Takes no new work, and touches guest RAM only to finish what is in flight. */
void virtio_pause(struct virtio_device *dev);
/* Whether nothing in flight can touch guest RAM or the disk. */
bool virtio_drained(const struct virtio_device *dev);
/* Appends a record of fields. The device is paused and drained, and the vCPUs are parked. */
void virtio_save(const struct virtio_device *dev, struct buf *out);
/*
 * For a paused, drained device, new or used, with guest RAM in place. State that is refused
 * leaves the device as it was.
 */
MUST_CHECK int virtio_load(struct virtio_device *dev, struct slice state, struct err *err);
/*
 * Serves what is queued and raises owed interrupts, so the interrupt controller must be ready.
 * Devices are created paused.
 */
void virtio_resume(struct virtio_device *dev);
/* Runs the loop until the device's operations have ended. No vCPU may be running. Takes NULL. */
void virtio_destroy(struct virtio_device *dev);
