/* Routes a vCPU's MMIO or port access to the device at that address. Fixed once vCPUs run. */
#pragma once

#include "vmm/base/util.h"

#define BUS_MAX_RANGES 24

struct bus_access {
	uint64_t offset; /* from the start of the device's range; offset + width is inside it */
	unsigned width;  /* 1 to 8 bytes */
	bool write;
	uint64_t value; /* what is written; for a read, 0 until the device sets it */
};

/* Runs on a vCPU thread, with no lock held. */
typedef void bus_handler_fn(void *device, struct bus_access *access);

struct bus_range {
	uint64_t start, size;
	bus_handler_fn *handle;
	void *device;
};

struct bus {
	size_t count;
	struct bus_range range[BUS_MAX_RANGES];
};

/* -ENOSPC or, for an overlap, -EEXIST. */
MUST_CHECK int bus_attach(struct bus *bus, struct bus_range range);
/* Where there is no device, writes vanish and reads give all ones, as on hardware. */
void bus_dispatch(const struct bus *bus, uint64_t address, uint8_t *data, unsigned width,
		  bool write);
