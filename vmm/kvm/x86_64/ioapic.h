/*
 * An IOAPIC for edge-triggered lines only. It never sees an interrupt: it turns each of its
 * entries into a route, and KVM delivers from the irqfd straight to the local APIC.
 */
#pragma once

#include <pthread.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"
#include "vmm/hw/bus.h"

#define IOAPIC_PINS 24

struct ioapic {
	int vm_fd;
	pthread_mutex_t lock; /* guards the rest */
	uint8_t id, selected;
	uint64_t entry[IOAPIC_PINS];
	uint64_t routed[IOAPIC_PINS]; /* the entries as KVM last heard of them */
};

void ioapic_init(struct ioapic *ioapic, int vm_fd);
void ioapic_handle(void *device, struct bus_access *access);

/* The vCPUs must be paused. */
void ioapic_save(const struct ioapic *ioapic, struct buf *out);
MUST_CHECK int ioapic_load(struct ioapic *ioapic, struct slice saved, struct err *err);
